"""`inksift explain`: a picture of where an answer was read, and of what the papers' methods make of its page."""

import functools
from dataclasses import replace
from typing import Any

from PIL import Image

from ..answering.answer import Query
from ..answering.selection import Answer
from ..documents.document import Page, open_document
from ..documents.questions import check_question
from ..documents.sources import PageSource, reopenable
from ..modeling.compression.selection import upper_outliers
from ..pipeline.document_qa import InksiftPipeline
from ..readers.chat import ChatReader
from ..readers.reader import Reader, ReadingOptions
from ..readers.visfocus import VisFocusReader
from ..sifting.sheet import Sheet
from .drawing import BLUE, GREY, RED, WHITE, CaptionedImage, side_by_side


def explain(
    qa: InksiftPipeline, source: PageSource, question: str, methods: bool = True, **settings: Any
) -> tuple[Answer, Image.Image | None]:
    """
    Answer a question, and draw a picture of where the answer was read.

    Args:
        qa: The pipeline that answers.
        source: The document.
        question: The question to ask.
        methods: Whether to add panels for the papers' methods: blank skipping and token selection, or ViLMA's
            attention.
        **settings: Further arguments for the pipeline's call.

    Returns:
        The best answer and its picture. The picture is `None` if the answer comes from no page.
    """
    check_question(question)
    query = qa.preprocess([{"image": reopenable(source), "question": question}], **settings)
    best, panels = explain_panels(qa, query, methods)
    if not panels:
        return best, None
    panels[0].title = " ".join(question.split())[:150]
    confidence = "" if best.confidence is None else f"confidence {best.confidence:.2f}, "
    panels[0].text = f"{best.text}  ({confidence}page {best.page})"
    return best, side_by_side(panels)


def explain_panels(
    qa: InksiftPipeline, query: Query, methods: bool, marked_from: float = 0
) -> tuple[Answer, list[CaptionedImage]]:
    """
    Answer a prepared query, and draw the separate panels that explain the answer.

    Args:
        qa: The pipeline that answers.
        query: A query with one question, from `qa.preprocess`.
        methods: Whether to add panels for the papers' methods.
        marked_from: The lowest confidence at which the answer's box is drawn.

    Returns:
        The best answer and its panels: the page, the excerpt or sheet that it was read from, and then the methods.
        There are no panels if the answer comes from no page.
    """
    ((best, *_),) = qa.forward(replace(query, return_box=True))
    if best.page is None:
        return best, []
    with open_document(query.source, query.document) as document:
        page = document.page(best.page)
    panel = CaptionedImage(page.image, f"Page {best.page}", "This is the page that came closest.")
    if best.box and (best.confidence or 0) >= marked_from:
        panel.text = "The red box is where the answer is printed."
        panel.outline([edge * page.image.width // page.size[0] for edge in best.box])
    draw = functools.partial(_model_panels, qa.reader, page, query.questions[0], best, query.reading, methods)
    return best, [panel, *query.tracker.wait(qa.engine.call(draw, query.reading))[0]]


def _model_panels(
    reader: Reader, page: Page, question: str, best: Answer, options: ReadingOptions, methods: bool
) -> list[CaptionedImage]:
    if best.excerpt is None:
        sheet = reader.sheet(page.image, options)
    else:
        sheet = reader.sheet_maker(options).excerpt(page.image, page.size, best.excerpt)
    panels = [] if sheet.image is page.image else [_sheet_panel(reader, page.image, sheet, best, options)]
    if methods and isinstance(reader, ChatReader):
        # An excerpt is a single crop, which has nothing for these methods to choose from.
        return panels + _crop_panels(reader, reader.sheet(page.image, options) if best.excerpt else sheet, options)
    if methods and isinstance(reader, VisFocusReader):
        return panels + _vilma_panels(reader, sheet.image, question)
    return panels


def _sheet_panel(
    reader: Reader, page: Image.Image, sheet: Sheet, best: Answer, options: ReadingOptions
) -> CaptionedImage:
    text = "Only the lines that the question needs." if best.excerpt else "The page without its blank paper."
    if isinstance(reader, ChatReader):
        ids = reader.page_inputs(Sheet.of_page(page), options)["input_ids"]
        whole, read = int((ids == reader.model.config.image_token_id).sum()), best.cost.tokens_kept
        text += f" The model read {read:,} image tokens, or small pieces of picture. The whole page has {whole:,}."
    return CaptionedImage(sheet.image, "What the model saw", text)


def _crop_panels(reader: ChatReader, sheet: Sheet, options: ReadingOptions) -> list[CaptionedImage]:
    """
    Draw blank skipping and token selection on the sheet, whether or not the answer used them.

    A method that was used is drawn with its actual settings, and one that was not with its defaults.
    """
    host, own, page, inputs = reader.model.host, options.compression, sheet.image, reader.page_inputs(sheet, options)
    prompts = host.embed_prompts(inputs["input_ids"])
    (layout,), grid = host.page_layouts(prompts, inputs), host.vision_encoder().grid
    if not layout.tiles:
        return []
    skipping = own if own.skip_blank and not own.selects_tokens else reader.resolve_compression("skip-blank")
    selecting = own if own.selects_tokens else reader.resolve_compression("tokencorr")
    skipped = layout.join(~host.encode_pages(skipping, prompts, inputs).computed_patches, grid)
    chosen = host.encode_pages(replace(selecting, drop_blank_cells=False), prompts, inputs)
    (evidence,), tiles = chosen.evidence, replace(layout, global_index=None)
    in_places = grid.by_patch(chosen.kept_cells)
    kept = layout.join(in_places.scatter(1, chosen.origins, in_places), grid)
    outliers = upper_outliers(evidence.deep_attention) & selecting.global_branch
    is_global = tiles.join(grid.by_patch(outliers) if selecting.unit == "cell" else outliers, grid)
    skips, selects = (
        "" if is_used else " (not used for this answer)" for is_used in (own.skip_blank, own.selects_tokens)
    )
    texts = (
        f"The grey {skipped.float().mean():.0%} is bare paper, which need not be looked at.",
        "TokenCorr is a method that leaves out parts of a page that repeat others, which are grey here. The page is "
        "cut into squares, and each number is the share of its square that is not grey.",
        f"The part of the model that writes the answer is given only the coloured {kept.float().mean():.0%}.",
    )
    return [
        CaptionedImage(page, f"Skipping blank paper{skips}", texts[0]).tint(skipped, GREY),
        CaptionedImage(page, f"What TokenCorr finds repetitive{selects}", texts[1])
        .tint(tiles.join(evidence.redundant, grid), GREY)
        .label_tiles(evidence.density.view(layout.rows, -1)),
        CaptionedImage(page, f"What {selecting.method} keeps{selects}", texts[2])
        .tint(kept & is_global, RED, "Red: kept, since the model takes most notice of it.")
        .tint(kept & ~is_global, BLUE, "Blue: kept as a sample. A square with more print gets more.")
        .tint(~kept, WHITE, "Pale: left out."),
    ]


def _vilma_panels(reader: VisFocusReader, page: Image.Image, question: str) -> list[CaptionedImage]:
    (inputs,), model = reader.encode(page, [question.strip()]), reader.model
    stages = model.encode(inputs["input_ids"], inputs["pixel_values"], output_vilma_attentions=True).vilma_attentions
    panels = []
    for stage, attention in zip(model.config.vilma_stages or (), stages or (), strict=True):
        # Leave out the prompt's end token, which absorbs the attention that goes to no word.
        words = attention[0, ..., :-1].float().sum(-1).mean(0).cpu()
        heat = words.flatten()[reader.token_map(page.size, question, words.shape)]
        heat = (heat - heat.min()) / (heat.max() - heat.min()).clamp(min=1e-12)
        panels.append(
            CaptionedImage(
                page, f"VisFocus, stage {stage}", "Blue parts take most notice of the question's words."
            ).tint(heat, BLUE)
        )
    return panels
