import numpy as np
import pytest
from PIL import Image, ImageDraw

import inksift
from inksift.explain.drawing import BLUE, GREY, RED, CaptionedImage, side_by_side
from inksift.explain.panels import explain
from inksift.synthetic.samples import draw_invoice

from .shared_cases import prefill
from .test_focus import TOTAL, focusing
from .tiny_models import HOSTS, MODELS, draw_page


@pytest.fixture
def qa(checkpoint):
    return inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=3, min_new_tokens=3)


def spotted(size, x, y):
    """A white page with a black spot at those shares of its width and height."""
    page = Image.new("RGB", size, "white")
    ImageDraw.Draw(page).circle((x * size[0], y * size[1]), 4, fill="black")
    return page


def at(values, x, y):
    return int(values[int(y * values.shape[0]), int(x * values.shape[1])])


@pytest.mark.parametrize("name", HOSTS)
@pytest.mark.parametrize("unit", ["patch", "cell"])
def test_pictures_show_what_the_model_really_keeps(qa, unit, monkeypatch):
    tints = []
    monkeypatch.setattr(CaptionedImage, "tint", lambda panel, mask, color, *_: tints.append((color, mask)) or panel)
    setting = f"tokencorr,keep_ratio=0.3,skip_blank=true,drop_blank_cells=false,unit={unit}"
    explain(qa, draw_page(), "Total?", compression=setting)
    colors, (skipped, redundant, kept_global, kept_local) = zip(*tints[:-1], strict=True)
    assert colors == (GREY, GREY, RED, BLUE) and redundant.shape == skipped.shape
    kept, shares = kept_global ^ kept_local, prefill(qa, draw_page(), setting).cost.crop_shares
    closing = qa.model.host.closing_tokens / qa.model.host.tokens_per_crop()
    assert closing + (1 - closing) * kept.float().mean() == pytest.approx(np.mean(shares))
    cost = prefill(qa, draw_page(), "skip-blank").cost
    assert skipped.sum() == cost.patches - cost.patches_kept


@pytest.mark.parametrize(("name", "turn"), [("visfocus", False), ("donut", False), ("donut", True)])
@pytest.mark.parametrize("header", [False, True])
def test_visfocus_token_map_follows_padding_turning_and_a_header(qa, turn, header):
    qa.image_processor.do_align_long_axis, qa.processor.render_question = turn, header
    size, grid = (240, 120), tuple(qa.model.config.image_size)
    blank, marked = (
        qa.reader.encode(page, ["Total?"])[0]["pixel_values"][0, 0]
        for page in (Image.new("RGB", size, "white"), spotted(size, 0.8, 0.3))
    )
    darkening = (blank - marked).flatten()
    assert darkening[at(qa.reader.token_map(size, "Total?", grid), 0.8, 0.3)] > darkening.max() / 3


@pytest.mark.parametrize("name", MODELS)
def test_explain_draws_the_best_page_with_the_pipelines_box(qa, tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr("inksift.explain.panels.side_by_side", lambda p: drawn.append(p) or side_by_side(p))
    Image.new("RGB", (128, 192), "white").save(tmp_path / "scan.tiff", save_all=True, append_images=[draw_page()])
    (best, picture), (_, alone) = (explain(qa, tmp_path / "scan.tiff", "Total?", methods) for methods in (True, False))
    assert best.page == 2 and qa.postprocess([[best]], with_box=True)[0] == qa(
        tmp_path / "scan.tiff", "Total?", return_box=True
    )
    further_panels = len(qa.model.config.vilma_stages) if qa.model.config.is_encoder_decoder else 3
    assert len(drawn[0]) == 1 + further_panels + bool(qa.model.config.resolve_compression().sift)
    assert len(drawn[1]) == len(drawn[0]) - further_panels and picture.width > alone.width


def test_explain_shows_the_excerpt_and_frames_the_answer_without_covering_it(monkeypatch):
    drawn, page = [], draw_invoice()
    monkeypatch.setattr("inksift.explain.panels.side_by_side", lambda p: drawn.extend(p) or side_by_side(p))
    best, _ = explain(focusing(), page, TOTAL)
    plain = CaptionedImage(page, "").image
    box = [round(edge * plain.width / page.width) for edge in best.box]
    assert drawn[0].image.crop(box) == plain.crop(box) and drawn[0].image != plain
    assert drawn[1].image == CaptionedImage(inksift.sift(page, question=TOTAL).image, "").image
