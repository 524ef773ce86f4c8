import base64

import numpy as np
import pytest
from PIL import Image, ImageDraw

import inksift
from inksift.documents import files, pixels
from inksift.documents.document import load_page

from .tiny_models import draw_page

PAGE = draw_page()


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PAGE.rotate(90, expand=True).save(path, exif=exif)


def transparent(path):
    page = Image.new("RGBA", PAGE.size, "black")
    page.putalpha(PAGE.convert("L").point(lambda grey: 255 - grey))
    page.save(path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("grey.png", lambda path: PAGE.convert("L").save(path)),
        ("palette.gif", lambda path: PAGE.convert("L").save(path)),
        ("cmyk.tiff", lambda path: PAGE.convert("CMYK").save(path)),
        ("deep.png", lambda path: Image.fromarray(np.array(PAGE.convert("L"), np.uint16) * 257).save(path)),
        ("really a png é.jpg", lambda path: PAGE.save(path, "PNG")),
        ("rotated.png", rotated),
        ("transparent.png", transparent),
    ],
)
def test_files_as_people_save_them_give_the_same_page(tmp_path, name, save):
    save(tmp_path / name)
    assert load_page(tmp_path / name).tobytes() == PAGE.tobytes()


def test_white_print_on_a_transparent_page_stays_visible():
    page = Image.new("RGBA", (4, 4), (255, 255, 255, 0))
    page.putpixel((1, 1), (255, 255, 255, 255))
    assert load_page(page).convert("L").getextrema() == (0, 255)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "no such file"),
        (lambda path: path.write_bytes(b""), "not a readable image"),
        (lambda path: path.write_text("Dear reader"), "not a readable image"),
        (lambda path: path.write_bytes(path.read_bytes()[:200]), "truncated"),
        (lambda path: (path.unlink(), path.mkdir()), "directory"),
        (lambda path: PAGE.save(path, "TIFF", append_images=[PAGE], save_all=True), "several pages"),
    ],
)
def test_bad_files_are_named_with_the_cause(page_file, damage, message):
    damage(page_file)
    with pytest.raises((ValueError, OSError), match=f"page.png: .*{message}"):
        load_page(page_file)


def test_oversized_page_is_refused_before_it_is_decoded(tmp_path):
    path = tmp_path / "huge.png"
    Image.new("1", (10_000, 9_000)).save(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"huge\.png: is 10000 x 9000"):
        load_page(path)


def test_urls(page_file, file_server, monkeypatch):
    assert load_page(f"{file_server}/page.png").tobytes() == PAGE.tobytes()
    with pytest.raises(OSError, match=r"gone\.png: .*404"):
        load_page(f"{file_server}/gone.png")
    monkeypatch.setattr(files, "MAX_DOWNLOAD_BYTES", 100)
    with pytest.raises(ValueError, match="download limit"):
        load_page(f"{file_server}/page.png")


def test_data_url_gives_the_page_of_its_file(page_file):
    assert load_page(f"data:image/png;base64,{base64.b64encode(page_file.read_bytes()).decode()}") == load_page(
        page_file
    )
    with pytest.raises(ValueError, match=r"^the data URL: not a readable image"):
        load_page("data:image/png;base64,AAAA")


def test_white_print_beside_a_dark_logo_stays_visible_and_a_white_card_stays_on_white():
    page = Image.new("RGBA", (300, 100))
    ImageDraw.Draw(page).text((100, 30), "Balance $12.75", "white", font_size=24)
    ImageDraw.Draw(page).ellipse((10, 10, 80, 80), "black")
    grey = np.asarray(load_page(page).convert("L"), int)
    assert grey[:, 100:].max() - grey[0, -1] > 100 and grey[0, -1] - grey[45, 45] > 100

    card = PAGE.convert("RGBA")
    card.putpixel((0, 0), (0, 0, 0, 0))
    assert load_page(card).tobytes() == PAGE.tobytes()


def test_deep_tiff_whose_zero_is_white(tmp_path):
    Image.fromarray(65535 - np.array(PAGE.convert("L"), np.uint16) * 257).save(tmp_path / "a.tif", tiffinfo={262: 0})
    assert load_page(tmp_path / "a.tif").tobytes() == PAGE.tobytes()


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_fax_that_is_stored_sideways_is_stretched_along_its_coarse_side(tmp_path, compression):
    stored = PAGE.rotate(90, expand=True).resize((192, 64))
    stored.save(tmp_path / "fax.tif", dpi=(200, 100), tiffinfo={274: 6}, compression=compression)
    assert np.abs(np.asarray(load_page(tmp_path / "fax.tif"), int) - np.asarray(PAGE)).mean() < 20


def test_eps_is_never_opened(tmp_path):
    PAGE.save(tmp_path / "page.eps")
    for source in (tmp_path / "page.eps", Image.open(tmp_path / "page.eps")):
        with pytest.raises(ValueError, match=r"page\.eps: .*(another kind of file|EPS)"):
            load_page(source)


@pytest.mark.parametrize("name", ["big.jpg", "big.png"])
def test_huge_page_is_reduced_and_boxes_stay_in_its_own_pixels(tmp_path, monkeypatch, name):
    page = Image.new("RGB", (1600, 2400), "white")
    ImageDraw.Draw(page).text((900, 1700), "Total 86.20", "black", font_size=80)
    page.save(tmp_path / name)
    whole = (sheet := inksift.sift(tmp_path / name)).to_page(ink_box(sheet.image))
    monkeypatch.setattr(pixels, "WORKING_PIXELS", 1_000_000)
    assert load_page(tmp_path / name).size == (800, 1200)
    sheet = inksift.sift(tmp_path / name)
    assert sheet.to_page(ink_box(sheet.image)) == pytest.approx(whole, abs=8)


def ink_box(picture):
    return picture.convert("L").point(lambda grey: 255 * (grey < 128)).getbbox()
