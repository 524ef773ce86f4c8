"""Reading the crop grid of each image from an Idefics3 prompt, so that the stock processor's output is enough."""

from torch import Tensor

from ..compression.grid import PageLayout


def read_page_layouts(input_ids: Tensor, image_token_id: int, tokens_per_crop: int) -> list[PageLayout]:
    """
    The images of one prompt, (length,).

    Each crop is written as a separator, a tag and its image tokens. A line break ends a row of tiles, and the global
    view ends the image, closed by one more separator. The prompt's last crop is therefore a global view, which shows
    the ids of the separator and of the global tag under any tokenizer.
    """
    starts = (input_ids == image_token_id).nonzero()[::tokens_per_crop, 0].tolist()
    if not starts:
        return []
    ids = input_ids.tolist()
    ends = [start + tokens_per_crop for start in starts]
    separator = ids[ends[-1] : ends[-1] + 1]
    lead_ins = [ids[end:start] for end, start in zip([0, *ends], starts, strict=False)]
    global_tag = _from_last(lead_ins[-1], separator)

    layouts, tiles, rows = [], 0, 0
    for lead_in, end in zip(lead_ins, ends, strict=True):
        if end == ends[-1] or (global_tag and _from_last(lead_in, separator) == global_tag):
            # A prompt that was put together by hand may show no rectangle. Its tiles count as one row.
            rows = rows if rows and tiles % rows == 0 else 1
            layouts.append(PageLayout(rows, tiles // rows, global_index=tiles))
            tiles = rows = 0
        else:
            tiles += 1
            rows += ids[end : end + 1] != separator
    return layouts


def _from_last(ids: list[int], separator: list[int]) -> list[int]:
    if not separator or separator[0] not in ids:
        return []
    return ids[-1 - ids[::-1].index(separator[0]) :]
