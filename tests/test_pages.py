import base64

import numpy as np
import pytest
from PIL import Image

from inksift.documents import files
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
