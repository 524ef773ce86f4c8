"""`inksift explain`: a picture of where an answer was read, and of what the papers' methods make of its page."""

from dataclasses import replace
from typing import Any

import torch
from PIL import Image

from ..answering.weighing import Answer
from ..documents.document import open_document
from ..documents.questions import check_question
from ..documents.sources import PageSource, reopenable
from ..modeling.compression.selection import upper_outliers
from ..pipeline.document_qa import InksiftPipeline
from ..readers.chat import ChatReader
from ..readers.reader import ReadingOptions
from ..readers.visfocus import VisFocusReader
from ..sifting.sheet import Sheet
from .drawing import BLUE, GREY, ORANGE, RED, Panel, side_by_side


@torch.inference_mode()
def explain(
    qa: InksiftPipeline, source: PageSource, question: str, methods: bool = True, **settings: Any
) -> tuple[Answer, Image.Image | None]:
    """The best answer, and its picture if it comes from a page. `methods` adds the papers' panels."""
    check_question(question)
    source = reopenable(source)
    query, reader = qa.preprocess([{"image": source, "question": question}], **settings), qa.reader
    if not isinstance(reader, ChatReader | VisFocusReader):
        raise ValueError("explain needs a model that tells where it looked: SmolVLM, DocOwl or VisFocus")
    ((best, *_),) = qa.forward(query)
    if best.page is None:
        return best, None
    options = replace(query.reading, locate=True)
    ((located, *_),) = qa.forward(replace(query, document=replace(query.document, pages=best.page), reading=options))
    best = replace(best, box=located.box)
    with open_document(source, query.document) as document:
        page = document.page(located.page).image
    box = best.box and tuple(edge * page.width // located.page_size[0] for edge in best.box)
    caption = f"{' '.join(question.split())[:150]}\n{best.text}  (score {best.score:.2f}, page {best.page})"
    panels = [Panel(page, caption).tint(torch.from_numpy(located.attention), ORANGE).outline(box)]
    if methods and isinstance(reader, ChatReader):
        panels += _crop_panels(reader, reader.sheet(page, options), options)
    if methods and isinstance(reader, VisFocusReader):
        panels += _vilma_panels(reader, page, question)
    return best, side_by_side(panels)


def _crop_panels(reader: ChatReader, sheet: Sheet, options: ReadingOptions) -> list[Panel]:
    """Both methods are drawn on the sheet, whatever the model's setting: as it has them, or by default."""
    model, own, page, inputs = reader.model, options.compression, sheet.image, reader.page_inputs(sheet, options)
    panels = [] if sheet.is_whole_page else [Panel(page, f"The sheet\nThe model sees {page.width} x {page.height}")]
    (layout,), grid = model._page_layouts(inputs), model._vision_encoder().grid
    if not layout.tiles:
        return panels
    skipping = own if own.skip_blank and not own.selects_tokens else reader.resolve_compression("skip-blank")
    selecting = own if own.selects_tokens else reader.resolve_compression("tokencorr")
    skipped = layout.join(~model._embed(skipping, inputs)[1].computed_patches, grid)
    _, chosen = model._embed(replace(selecting, drop_blank_cells=False), inputs)
    (evidence,), tiles = chosen.evidence, replace(layout, global_index=None)
    in_places = grid.by_patch(chosen.kept_cells)
    kept = layout.join(in_places.scatter(1, chosen.origins, in_places), grid)
    outliers = upper_outliers(evidence.deep_attention) & selecting.global_branch
    is_global = tiles.join(grid.by_patch(outliers) if selecting.unit == "cell" else outliers, grid)
    return [
        *panels,
        Panel(page, f"Blank skipping\nThe encoder skips the grey {skipped.float().mean():.0%}").tint(skipped, GREY),
        Panel(page, "TokenCorr: redundant patches\nThe number is each crop's density")
        .tint(tiles.join(evidence.redundant, grid), GREY)
        .label_tiles(evidence.density.view(layout.rows, -1)),
        Panel(page, f"{selecting.method} keeps {kept.float().mean():.0%}\nGlobal tokens are red, and local ones blue")
        .tint(kept & is_global, RED)
        .tint(kept & ~is_global, BLUE),
    ]


def _vilma_panels(reader: VisFocusReader, page: Image.Image, question: str) -> list[Panel]:
    (inputs,), model = reader.encode(page, [question.strip()]), reader.model
    stages = model.encode(inputs["input_ids"], inputs["pixel_values"], output_vilma_attentions=True).vilma_attentions
    panels = []
    for stage, attention in zip(model.config.vilma_stages or (), stages or (), strict=True):
        # The prompt's last token closes it, and takes the attention that no word wants.
        words = attention[0, ..., :-1].float().sum(-1).mean(0).cpu()
        heat = words.flatten()[reader.token_map(page.size, question, words.shape)]
        heat = (heat - heat.min()) / (heat.max() - heat.min()).clamp(min=1e-12)
        panels.append(Panel(page, f"ViLMA, stage {stage}\nAttention to the question's words").tint(heat, BLUE))
    return panels
