import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import inksift
from inksift.answering.evidence import strongest_box
from inksift.explain.drawing import BLUE, GREY, RED, CaptionedImage, side_by_side
from inksift.explain.panels import explain
from inksift.readers.generative import attention_map

from .shared_cases import prefill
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


def test_box_holds_the_hot_region_around_the_peak_and_no_other():
    token_map = torch.arange(24).view(4, 6).index_fill(1, torch.tensor(0), -1)
    attention = torch.zeros(2, 3, 25)
    attention[0, 0, 8], attention[0, 1, 9], attention[0, 2, 23] = 0.9, 0.8, 0.7
    attention[1, :, 24] = 1  # A token that is not on the page.
    assert strongest_box(attention_map([attention], token_map), (600, 200)) == (191, 41, 409, 109)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("beams", [1, 2])
def test_asking_for_a_box_changes_no_answer(qa, beams):
    def implementations():
        return [module.config._attn_implementation for module in qa.model.modules() if hasattr(module, "config")]

    before = implementations()
    plain, located = (qa(draw_page(), "Total?", num_beams=beams, top_k=2, return_box=box) for box in (False, True))
    for answer in located:
        box = answer.pop("box")
        assert answer.pop("page_size") == [128, 192]
        assert (0 <= box[0] < box[2] <= 128 and 0 <= box[1] < box[3] <= 192) if answer["answer"] else box is None
    assert located == plain
    assert implementations() == before
    assert qa(draw_page(), "Total?", min_score=1, return_box=True)[0]["box"] is None


@pytest.mark.parametrize("name", HOSTS)
def test_token_map_leads_from_ink_to_the_token_that_shows_it(qa):
    def read(x, y, compression):
        return prefill(qa, spotted((128, 192), x, y), compression)

    page = read(0.7, 0.2, "skip-blank,drop_blank_cells=true")
    assert page.ids[0, at(page.token_map, 0.7, 0.2)] == qa.model.config.image_token_id
    assert at(page.token_map, 0.3, 0.8) == -1

    # In the first layer, a token's values depend on its own features alone.
    whole, other = (read(*spot, "none") for spot in ((0.7, 0.2), (0.3, 0.8)))
    change = (whole.cache.layers[0].values - other.cache.layers[0].values).abs().sum((0, 1, 3))[whole.token_map]
    x0, y0, x1, y1 = strongest_box(change.eq(change.max()).float().numpy(), (100, 100))
    assert any(x0 - 4 <= x <= x1 + 4 and y0 - 4 <= y <= y1 + 4 for x, y in ((70, 20), (30, 80)))


@pytest.mark.parametrize("name", HOSTS)
@pytest.mark.parametrize("unit", ["patch", "cell"])
def test_pictures_show_what_the_model_really_keeps(qa, unit, monkeypatch):
    tints = []
    monkeypatch.setattr(CaptionedImage, "tint", lambda panel, mask, color, *_: tints.append((color, mask)) or panel)
    setting = f"tokencorr,keep_ratio=0.3,skip_blank=true,drop_blank_cells=false,unit={unit}"
    explain(qa, draw_page(), "Total?", compression=setting)
    colors, (skipped, redundant, kept_global, kept_local) = zip(*tints[1:-1], strict=True)
    assert colors == (GREY, GREY, RED, BLUE) and redundant.shape == skipped.shape
    assert (kept_global ^ kept_local).equal(prefill(qa, draw_page(), setting).token_map >= 0)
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


def test_box_of_a_token_that_a_cut_band_splits_is_around_its_larger_piece():
    attention = np.zeros((100, 100))
    attention[10:12, 20:30] = attention[60:66, 20:30] = 1
    assert strongest_box(attention, (640, 640), is_cut=True) == (118, 374, 202, 432)
