"""Where on the page the decoder read an answer."""

import torch
from torch import Tensor

from ..modeling.compression.relevance import pointed_attention
from ..sifting.sheet import Sheet

BOX_THRESHOLD = 0.15
# A box reaches over a gap in its line of up to this share of the page's width.
BOX_GAP = 1 / 24
# A token also carries a line that only grazes it, so a box gets this share of the page's length around it.
BOX_MARGIN = 1 / 64


def on_page(token_map: Tensor, sheet: Sheet) -> Tensor:
    """A `token_map` of the sheet, (rows, columns), as one of its page, with -1 for what was cut."""
    if sheet.is_whole_page:
        return token_map
    return torch.from_numpy(sheet.map_to_page(token_map.cpu().numpy(), fill=-1)).to(token_map.device)


def reading_map(layers: list[Tensor], token_map: Tensor) -> Tensor:
    """
    How much each part of the page was read, from 0 to 1, in the shape of `token_map`, (rows, columns).

    Each of `layers` is the attention from the positions that wrote the answer, (heads, answer, tokens).
    """
    heat = pointed_attention(layers)[token_map.cpu()].where(token_map.cpu() >= 0, 0)
    return heat / heat.max().clamp(min=torch.finfo(heat.dtype).tiny)


def strongest_box(heat: Tensor, size: tuple[int, int]) -> list[int]:
    """The `[x0, y0, x1, y1]` of the hot region around the peak of `heat`, (rows, columns), on a page of `size`."""
    rows, columns = heat.shape
    top, left = divmod(int(heat.argmax()), columns)
    box, hot = None, heat >= BOX_THRESHOLD * heat.max()
    grown, reach = (left, top, left + 1, top + 1), 1 + int(BOX_GAP * columns)
    while grown != box:
        box = grown
        left, top = max(box[0] - reach, 0), max(box[1] - 1, 0)
        y, x = hot[top : box[3] + 1, left : box[2] + reach].nonzero().T.tolist()
        grown = (left + min(x), top + min(y), left + max(x) + 1, top + max(y) + 1)
    scale, margin = torch.tensor([size[0] / columns, size[1] / rows]), BOX_MARGIN * max(size)
    corners = torch.tensor(grown).view(2, 2) * scale + torch.tensor([[-margin], [margin]])
    return corners.round().long().clamp(min=0).minimum(torch.tensor(size)).flatten().tolist()
