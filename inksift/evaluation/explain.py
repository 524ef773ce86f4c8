"""`inksift explain`: a picture of where an answer was read, and of what the papers' methods make of its page."""

from typing import Any

import torch
from PIL import Image

from ..modeling.compression.inspection import inspect_selection, inspect_skipping
from ..pipeline.document_qa import InksiftPipeline
from ..pipeline.evidence import strongest_box
from ..pipeline.requests import document_settings, pages_to_read
from ..pipeline.visfocus import VisFocusPipeline
from ..processing.pages import PageSource
from ..processing.prompts import encode_page_prompt
from ..processing.sheets import sheet_for
from .pictures import BLUE, GREY, ORANGE, RED, Panel, side_by_side


@torch.inference_mode()
def explain(
    qa: InksiftPipeline, source: PageSource, question: str, methods: bool = True, **settings: Any
) -> tuple[dict[str, Any], Image.Image | None]:
    """The best answer, and its picture if it comes from a page. `methods` adds the papers' panels."""
    (best,) = qa(source, question, **settings)
    if best["page"] is None:
        return best, None
    ((_, page, _),) = pages_to_read(source, **document_settings(settings) | {"pages": best["page"]})
    inputs = qa.preprocess((page, [question]), processor_kwargs=qa._preprocess_params.get("processor_kwargs"))
    ((heat,),) = qa.forward(inputs, **qa._forward_params | {"locate": True})["maps"]
    best |= {"box": strongest_box(heat, page.size) if best["answer"] else None, "page_size": list(page.size)}

    caption = f"{' '.join(question.split())[:150]}\n{best['answer']}  (score {best['score']:.2f}, page {best['page']})"
    panels = [Panel(page, caption).tint(heat, ORANGE).outline(best["box"])]
    if methods:
        panels += _vilma_panels(qa, page, question) if isinstance(qa, VisFocusPipeline) else _crop_panels(qa, page)
    return best, side_by_side(panels)


def _crop_panels(qa: InksiftPipeline, page: Image.Image) -> list[Panel]:
    """Both methods are drawn on the sheet, whatever the model's setting: as it has them, or by default."""
    model, own = qa.model, qa.model.config.resolve_compression(qa._forward_params.get("compression"))
    sheet, kwargs = sheet_for(qa.processor, page, own, qa._preprocess_params.get("processor_kwargs", {}))
    page, inputs = sheet.image, dict(encode_page_prompt(qa.processor, sheet.image, **kwargs))
    panels = [] if sheet.is_whole_page else [Panel(page, f"The sheet\nThe model sees {page.width} x {page.height}")]
    (layout,) = model._page_layouts(inputs)
    if not layout.tiles:
        return panels
    skipping = own if own.skip_blank else model.config.resolve_compression("skip-blank")
    selecting = own if own.selects_tokens else model.config.resolve_compression("tokencorr")
    crops = model._tower(), model._crops(inputs).to(qa.device, model.dtype), layout
    skipped = inspect_skipping(*crops, skipping, model._blank_crops)
    chosen = inspect_selection(*crops, selecting, model._blank_crops)
    kept = (chosen.kept_global | chosen.kept_local).float().mean()
    return [
        *panels,
        Panel(page, f"Blank skipping\nThe tower skips the grey {skipped.float().mean():.0%}").tint(skipped, GREY),
        Panel(page, "TokenCorr: redundant patches\nThe number is each crop's density")
        .tint(chosen.redundant, GREY)
        .label_tiles(chosen.density),
        Panel(page, f"{selecting.method} keeps {kept:.0%}\nGlobal tokens are red, and local ones blue")
        .tint(chosen.kept_global, RED)
        .tint(chosen.kept_local, BLUE),
    ]


def _vilma_panels(qa: VisFocusPipeline, page: Image.Image, question: str) -> list[Panel]:
    (request,) = qa._requests(page, [question.strip()])
    inputs = {name: request[name].to(qa.device) for name in ("input_ids", "pixel_values")}
    stages = qa.model.encode(**inputs, output_vilma_attentions=True).vilma_attentions or ()
    panels = []
    for stage, attention in zip(qa.model.config.vilma_stages or (), stages, strict=True):
        # The prompt's last token closes it, and takes the attention that no word wants.
        words = attention[0, ..., :-1].float().sum(-1).mean(0).cpu()
        heat = words.flatten()[qa._token_map(page.size, question, words.shape)]
        heat = (heat - heat.min()) / (heat.max() - heat.min()).clamp(min=1e-12)
        panels.append(Panel(page, f"ViLMA, stage {stage}\nAttention to the question's words").tint(heat, BLUE))
    return panels
