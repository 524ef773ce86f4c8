"""A selection method and a reader of the user's own, written against public names alone."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import inksift

from .tiny_models import HOSTS, draw_page


@dataclass(frozen=True)
class EveryNth(inksift.SelectionMethod, name="every-nth"):
    stride: int = 2

    def select(self, evidence):
        crops, units = evidence.deep_attention.shape
        return (torch.arange(units) % self.stride == 0).expand(crops, units)


class RedFinder(inksift.Reader):
    def read(self, sheet, questions, options):
        pixels = np.asarray(sheet.image).astype(int)
        has_red = (pixels[..., 0] - pixels[..., 1]).max() > 100
        return [[inksift.Reading("86.20", 0.9 if has_red else 0.1)] for _ in questions]


@pytest.mark.parametrize("name", HOSTS)
def test_a_new_method_chooses_the_tokens_and_is_saved_with_its_settings(checkpoint, tmp_path):
    qa = inksift.pipeline(checkpoint, compression="every-nth,stride=4,drop_blank_cells=false", max_new_tokens=2)
    (quarter,), (half,) = (qa(draw_page(), "Total?", compression=each) for each in (None, "every-nth,unit=patch"))
    assert quarter["compression"]["tokens_kept"] < half["compression"]["tokens_kept"] < half["compression"]["tokens"]
    qa.save_pretrained(tmp_path)
    assert inksift.pipeline(tmp_path, max_new_tokens=2)(draw_page(), "Total?") == [quarter]
    with pytest.raises(ValueError, match=r"no setting 'step'.* stride"):
        qa(draw_page(), "Total?", compression="every-nth,step=3")


@pytest.mark.parametrize("taken", ["none", "tokencorr"])
def test_a_built_in_name_cannot_be_taken(taken):
    with pytest.raises(ValueError, match="built-in"):
        type("Mine", (EveryNth,), {}, name=taken)


def test_a_new_reader_gets_pages_sheets_ranking_and_boxes(tmp_path):
    pages = [Image.new("RGB", (600, 800), "white") for _ in range(3)]
    for page, ink in zip(pages[1:], ("black", "red"), strict=True):
        ImageDraw.Draw(page).text((40, 40), "Amount due", "black", font_size=20)
        ImageDraw.Draw(page).text((450, 700), "86.20", ink, font_size=20)
    pages[0].save(tmp_path / "scan.tiff", save_all=True, append_images=pages[1:])

    qa = inksift.pipeline(RedFinder())
    best, other = qa(tmp_path / "scan.tiff", "Total?", top_k=3, return_box=True)
    assert (best["answer"], best["page"], other["page"]) == ("86.20", 3, 2)
    assert best["box"] == pytest.approx([450, 704, 500, 720], abs=30)
    with pytest.raises(ValueError, match="RedFinder supports only focus, sift and none"):
        qa(pages[1], "Total?", compression="tokencorr")
