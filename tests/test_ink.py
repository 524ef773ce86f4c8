import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from inksift.modeling.compression.ink import add_margin, find_ink, paper_color

PATCH = 16
colors = st.tuples(*[st.integers(0, 255)] * 3)


def ink_of(page, noise=0.0):
    tiles = torch.from_numpy(np.array(page)).permute(2, 0, 1)[None] / 255
    grain = noise * torch.randn(tiles[:, :1].shape, generator=torch.Generator().manual_seed(0))
    tiles = (tiles + grain).clamp(0, 1)
    return find_ink(tiles, paper_color(tiles), PATCH, threshold=0.125)[0]


def page_with_stroke(paper, ink):
    """The stroke lies in the patch at row 2, column 3."""
    page = Image.new("RGB", (160, 160), paper)
    ImageDraw.Draw(page).rectangle((52, 36, 54, 44), fill=ink)
    return page


@given(colors, colors)
def test_any_visible_stroke_on_any_paper_is_the_only_ink(paper, ink):
    assert ink_of(page_with_stroke(paper, ink)).nonzero().tolist() == ([] if ink == paper else [[2, 3]])


def test_faint_print_beside_black_print_is_ink():
    page = page_with_stroke("white", "black")
    ImageDraw.Draw(page).rectangle((100, 100, 102, 108), fill=(240, 240, 240))
    assert ink_of(page).nonzero().tolist() == [[2, 3], [6, 6]]


def test_the_inside_of_a_flat_bar_is_ink():
    page = Image.new("RGB", (160, 160), "white")
    ImageDraw.Draw(page).rectangle((32, 32, 79, 127), fill="lightblue")
    ink = ink_of(page)
    assert ink[2:8, 2:5].all() and ink.sum() == 18


@pytest.mark.parametrize("noise", [0.01, 0.03])
def test_scanner_noise_is_paper(noise):
    assert ink_of(page_with_stroke((225, 220, 200), "black"), noise).nonzero().tolist() == [[2, 3]]


def test_heavy_noise_costs_speed_and_not_text():
    assert ink_of(page_with_stroke("gray", "black"), noise=0.2).all()


def test_margin_crosses_tile_borders():
    ink = torch.zeros(6, 4, 4, dtype=torch.bool)
    ink[0, 3, 3] = True
    grown = add_margin(ink, rows=2, columns=3, margin=(1, 1))
    assert grown.sum((1, 2)).tolist() == [4, 2, 0, 2, 1, 0]
    assert grown[4, 0, 0]
    assert add_margin(ink, rows=2, columns=3, margin=(0, 1)).sum((1, 2)).tolist() == [2, 1, 0, 0, 0, 0]
