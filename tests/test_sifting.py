"""Sifting may cost speed, never print."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import inksift
from inksift.configuration.defaults import PRINT_SIZE
from inksift.sifting.ink import is_blank
from inksift.sifting.layout import Crops
from inksift.sifting.sift import sift_page

from .drawn_pages import DrawnPage, find_on_sheet, wood

seeds = st.integers(0, 2**31)
few = settings(max_examples=12, phases=[Phase.generate])
COLORS = [("white", "black"), ("navy", "white"), ("white", "#e4e4e4"), ("white", "yellow"), ("#1a1a1a", "#555555")]


def crops(sheet):
    return math.prod(sheet.image.size) // 512**2


def kept_share(sheet):
    """The share of the page's rows that the sheet shows."""
    steps = np.diff(np.unique(sheet._strips[0].ys))
    return steps[steps < 3 * np.median(steps)].sum() / sheet.page_size[1]


def scale_of(sheet, box):
    found = find_on_sheet(sheet, box)
    return np.subtract(found[2:], found[:2]) / (box[2:] - box[:2])


def assert_keeps_every_word(page, sheet, slack=3):
    """Each word's own pixels are on the sheet, and the way back from there leads to the word."""
    for box in page.boxes:
        box = box + np.array([-2, -2, 2, 2])
        found = find_on_sheet(sheet, box)
        assert sheet.to_page(found) == pytest.approx(box, abs=slack + 1 / scale_of(sheet, box).min())
        around = page.image.crop(np.add(box, [-slack, -slack, slack, slack]).tolist())
        pair = around, sheet.image.crop(tuple(found)).resize(tuple(box[2:] - box[:2]))
        blurred = [cv2.GaussianBlur(np.float32(each.convert("L")), (0, 0), slack**0.5) for each in pair]
        assert cv2.matchTemplate(*blurred, cv2.TM_CCOEFF_NORMED).max() > 0.6


@settings(few, max_examples=30)
@given(seed=seeds, colors=st.sampled_from(COLORS), size=st.integers(14, 44), width=st.sampled_from([1, 0.6]))
def test_scattered_words_are_all_kept(seed, colors, size, width):
    page = DrawnPage(paper=colors[0], seed=seed)
    for y in page.rng.sample(range(10, 1320, 70), page.rng.randint(1, 8)):
        page.line(page.rng.randrange(5, 700), y, size, colors[1], page.rng.randint(1, 4), width)
    sheet = inksift.sift(page.image)
    assert_keeps_every_word(page, sheet)
    assert all(side % 512 == 0 for side in sheet.image.size) and crops(sheet) <= 9


@few
@given(seed=seeds, y=st.integers(900, 1350))
def test_one_small_line_under_large_type_still_reads(seed, y):
    page = DrawnPage(seed=seed).paragraph(30, 30, 64, 8)
    sheet = inksift.sift(page.line(300, y, 11, words="Reference QX-40917 expires 2025").image)
    assert_keeps_every_word(page, sheet)
    # Capitals of 11-pixel type are 8 pixels high.
    assert 8 * scale_of(sheet, page.boxes[-1]).min() >= 0.65 * PRINT_SIZE


@few
@given(seed=seeds)
def test_a_tables_small_print_sets_the_size(seed):
    page = DrawnPage(seed=seed).paragraph(40, 40, 30, 12, words=7)
    for y in range(700, 1000, 24):
        page.draw.line((40, y, 940, y), "black")
        for x in range(40, 900, 150):
            page.draw.line((x, y, x, y + 24), "black")
            page.line(x + 8, y + 4, 13, words=2)
    sheet = inksift.sift(page.image)
    assert_keeps_every_word(page, sheet)
    assert 9.5 * scale_of(sheet, np.array([40, 700, 900, 980])).min() >= 0.9 * PRINT_SIZE


def test_narrow_print_gets_more_width():
    def width_scale(width):
        page = DrawnPage((1100, 1400)).paragraph(10, 20, 26, 34, words=30, width=width)
        return scale_of(sift_page(page.image, PRINT_SIZE, Crops.squares(64, 32)), np.array([10, 20, 1000, 1300]))[0]

    assert width_scale(0.55) > 1.15 * width_scale(1)


@few
@given(seed=seeds, grain=st.integers(0, 7))
def test_faint_print_on_grain_is_kept_beside_a_dark_stamp(seed, grain):
    page = DrawnPage(paper="#e6e6e6", seed=seed)
    page.draw.ellipse((600, 100, 850, 350), outline="black", width=25)
    page.line(655, 200, 56, words="PAID")
    for x, y in ((400, 210), (60, 700), (500, 1250)):
        page.line(x, y, 22, "#bebebe", "Total 86.20")
    sheet = inksift.sift(page.add_grain(grain).image)
    assert_keeps_every_word(page, sheet)
    assert kept_share(sheet) < 0.75


def test_light_print_on_a_dark_band_and_dark_print_are_both_kept():
    page = DrawnPage()
    page.draw.rectangle((0, 0, 260, 1400), "#102040")
    page.line(40, 1200, 22, "white", "7").paragraph(400, 100, 22, 6).line(30, 500, 22, "white", "Balance")
    assert_keeps_every_word(page, inksift.sift(page.image))


def receipt(seed):
    return DrawnPage((440, 900), "#f0eee8", seed).paragraph(25, 40, 20, 27)


@few
@given(seed=seeds, degrees=st.sampled_from([-6, -3, 0, 2, 5]))
def test_a_photographed_receipt_loses_its_desk_and_its_skew(seed, degrees):
    page = receipt(seed).lay_on(wood((1200, 1400), seed), (400, 230), degrees)
    sheet = inksift.sift(page.add_grain(2).image)
    assert_keeps_every_word(page, sheet, slack=3 + 3 * abs(degrees))
    assert math.degrees(math.asin(sheet._levelling[1, 0])) == pytest.approx(degrees, abs=0.5)
    assert (np.asarray(sheet.image)[..., 2] > 150).mean() > 0.75 and crops(sheet) <= 4


@pytest.mark.parametrize(("frame", "print_"), [(3, 0), (-2, 0), (0, 2)])
def test_a_scan_is_levelled_by_its_print_and_loses_its_frame(frame, print_):
    page = DrawnPage().paragraph(300, 500, 22, 8).lay_on(Image.new("RGB", (1000, 1400), "white"), (0, 0), print_)
    border = Image.new("L", page.image.size)
    ImageDraw.Draw(border).rectangle((35, 35, 965, 1365), outline=255, width=12)
    page.image.paste("black", mask=border.rotate(frame))
    sheet = inksift.sift(page.image)
    assert_keeps_every_word(page, sheet, slack=3 + 3 * print_)
    assert math.degrees(math.asin(sheet._levelling[1, 0])) == pytest.approx(print_, abs=0.5)
    x0, y0, x1, y1 = sheet.to_page([0, 0, *sheet.image.size])
    assert min(x0, y0) > 200 and x1 < 900 and y1 < 900


def test_empty_ruled_lines_are_cut():
    page = DrawnPage().line(100, 100, 22).line(100, 1250, 22)
    for y in range(130, 1240, 25):
        page.draw.line((100, y, 900, y), "black", 2)
    sheet = inksift.sift(page.image)
    assert_keeps_every_word(page, sheet)
    assert kept_share(sheet) < 0.1


def test_a_page_of_four_lines_gets_several_crops():
    assert crops(inksift.sift(DrawnPage().paragraph(100, 100, 30, 4).image)) == 4


def test_words_beside_the_paper_are_kept():
    page = receipt(0).lay_on(wood((1200, 1400), 0), (400, 230))
    page.line(60, 1300, 30, "white", "Reference QX-40917")
    assert_keeps_every_word(page, inksift.sift(page.image))


@few
@given(seed=seeds, corner=st.tuples(st.integers(0, 1000), st.integers(0, 1100)))
def test_a_receipt_alone_on_a_dusty_scan_costs_no_more_than_itself(seed, corner):
    scan, rng = Image.new("RGB", (1448, 2048), "#f0eee8"), np.random.default_rng(seed)
    for x, y in rng.integers(0, scan.size, (60, 2)).tolist():
        scan.paste("#555555", (x, y, x + 2, y + 2))
    page = receipt(seed).lay_on(scan, corner)
    sheet = inksift.sift(page.image)
    assert_keeps_every_word(page, sheet)
    assert crops(sheet) == 4


@settings(few, max_examples=4)
@given(seed=seeds)
def test_a_till_roll_is_folded_between_its_lines(seed):
    page = DrawnPage((480, 17 * 480), seed=seed).paragraph(20, 20, 22, 245)
    sheet = inksift.sift(page.image)
    assert_keeps_every_word(page, sheet)
    assert 16 * scale_of(sheet, page.boxes[-1]).min() >= 0.9 * PRINT_SIZE and max(sheet.image.size) <= 2048
    assert find_on_sheet(sheet, page.boxes[-1])[0] > sheet.image.width / 2


@pytest.mark.parametrize("kind", ["bars", "thin bars", "curve", "dots"])
@pytest.mark.parametrize("has_axes", [True, False])
def test_a_plot_is_not_cut(kind, has_axes):
    page, values = DrawnPage((1000, 2400)).line(300, 40, 20).line(100, 2300, 20), [0.9, 0.6, 0.95, 0.7, 0.85]
    points = [(220 + 160 * index, 700 - 600 * value) for index, value in enumerate(values)]
    for y in range(100, 701, 200):
        page.line(40, y - 10, 16, words=str(700 - y))
        page.draw.line((100, y, 940, y), "black" if has_axes and y == 700 else "#dddddd")
    if has_axes:
        page.draw.line((100, 100, 100, 700), "black", 2)
    for x, y in points:
        page.line(x - 20, 710, 16, words="2025")
        if kind == "dots":
            page.draw.ellipse((x - 6, y - 6, x + 6, y + 6), "teal")
        elif kind != "curve":
            page.draw.line((x, y, x, 700), "teal", 70 if kind == "bars" else 5)
    if kind == "curve":
        page.draw.line(points, "teal", 3)
    (panel,) = inksift.sift(page.image)._strips
    for places, (start, end) in ((panel.xs, (100, 860)), (panel.ys, (100, 700))):
        steps = np.diff(places[(places > start) & (places < end)])
        assert steps.max() < 1.2 * steps.min() and steps.sum() > end - start - 5
    assert np.diff(panel.ys).max() > 500


def test_the_edges_of_crops_pass_between_lines():
    sheet = inksift.sift(DrawnPage().paragraph(20, 20, 17, 54, words=16).image)
    edges = np.asarray(sheet.image.convert("L"))[512::512]
    assert len(edges) and edges.min() > 200


def test_a_dense_page_gets_more_crops_than_its_print_size_needs(monkeypatch):
    dense, sparse = (DrawnPage((1600, 2000)).paragraph(20, 20, 22, lines, words=40).image for lines in (58, 4))
    counts = [crops(inksift.sift(page)) for page in (dense, sparse)]
    monkeypatch.setattr("inksift.sifting.layout.PIXELS_PER_STROKE", 0)
    assert 12 >= counts[0] > crops(inksift.sift(dense)) and counts[1] == crops(inksift.sift(sparse))


def test_print_size_buys_crops():
    page = DrawnPage().paragraph(20, 20, 24, 12, words=12).image
    counts = [crops(inksift.sift(page, print_size=size)) for size in (7, 22, 33)]
    assert counts == sorted(set(counts))
    with pytest.raises(ValueError, match="print_size must be"):
        inksift.sift(page, print_size=-1)


def test_a_scan_at_any_resolution_gives_the_same_crops():
    page = DrawnPage().paragraph(100, 100, 20, 10, words=8).line(600, 1200, 20)
    expected = crops(inksift.sift(page.image))
    page.image, page.boxes = page.image.resize((4000, 5600)), [4 * box for box in page.boxes]
    sheet = inksift.sift(page.image)
    assert_keeps_every_word(page, sheet, slack=8)
    assert crops(sheet) == expected and sheet.page_size == (4000, 5600)


@given(
    size=st.tuples(*[st.sampled_from([1, 2, 3, 7, 40, 300, 2900])] * 2).filter(lambda size: min(size) < 2900),
    seed=seeds,
    levels=st.sampled_from([1, 2, 256]),
)
def test_any_picture_gives_a_sheet_whose_boxes_are_on_the_page(size, seed, levels):
    pixels = np.random.default_rng(seed).integers(0, levels, size[::-1]) * (255 // max(levels - 1, 1))
    sheet = inksift.sift(Image.fromarray(pixels.astype(np.uint8)))
    x0, y0, x1, y1 = sheet.to_page([-5, -5, 9999, 9999])
    assert 0 <= x0 <= x1 <= size[0] and 0 <= y0 <= y1 <= size[1] and 0 < crops(sheet) <= 16


@pytest.mark.parametrize("grain", [0, 3, 9])
@pytest.mark.parametrize("paper", ["white", "#d8d0b0", "black"])
def test_paper_with_grain_is_blank_until_it_has_one_digit(paper, grain):
    assert is_blank(DrawnPage(paper=paper).add_grain(grain).image)
    assert not is_blank(DrawnPage(paper=paper).line(500, 900, 16, "#707070", "7").add_grain(grain).image)
