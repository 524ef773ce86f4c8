import io

import numpy as np
import pypdf
import pypdfium2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps

from inksift.documents import document as document_module
from inksift.documents import images, pdf
from inksift.documents.document import DocumentOptions, choose_pages, load_page, open_document
from inksift.sifting.ink import is_blank

from .tiny_models import draw_page

PAGES = [draw_page(seed=seed) for seed in range(3)]
FORM = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[4 0 R]/NeedAppearances true>>>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 200 100]/Annots[4 0 R]>> endobj
4 0 obj <</Type/Annot/Subtype/Widget/FT/Tx/T(total)/V(VALUE)/DA(/Helv 12 Tf 0 g)/Rect[9 9 190 40]/F 4>> endobj
trailer <</Root 1 0 R>>
"""


def save(path, sheets=None, **options):
    # Saving leaves one format's settings on the images.
    sheets = sheets or [page.copy() for page in PAGES]
    sheets[0].save(path, save_all=True, append_images=sheets[1:], **options)
    return path


def read(source, **settings):
    with open_document(source, DocumentOptions(**settings)) as document:
        document.check()
        return {number: document.page(number).image for number in document.numbers}


def nearest(page):
    grey = np.asarray(page.convert("L").resize(PAGES[0].size), float)
    return np.argmin([np.abs(grey - np.asarray(each.convert("L"))).mean() for each in PAGES])


@pytest.mark.parametrize("name", ["scan.pdf", "scan.tiff"])
def test_chosen_pages_come_in_order(tmp_path, file_server, name):
    path = save(tmp_path / name)
    assert [nearest(page) for page in read(path).values()] == [0, 1, 2]
    assert read(f"{file_server}/{name}", pages=[3, 1]) == {number: read(path)[number] for number in (1, 3)}
    with pytest.raises(ValueError, match=f"{name}: has no page 4; its last is 3"):
        read(path, pages="2-4")


def test_pdf_is_known_by_its_content_and_turned_upright(tmp_path):
    document = pypdfium2.PdfDocument(save(tmp_path / "side.pdf", [PAGES[1].rotate(90, expand=True)]))
    document[0].set_rotation(90)
    document.save(tmp_path / "scan.png")
    page = load_page(tmp_path / "scan.png")
    assert page.height == pdf.LONGEST_EDGE > page.width and nearest(page) == 1


def test_form_fields_are_drawn(tmp_path):
    for value, blank in ((b"86.20", False), (b"", True)):
        (tmp_path / "form.pdf").write_bytes(FORM.replace(b"VALUE", value))
        assert is_blank(load_page(tmp_path / "form.pdf")) == blank


def test_passwords(tmp_path):
    for name, password in (("locked.pdf", "sesame"), ("no printing.pdf", "")):
        writer = pypdf.PdfWriter(clone_from=save(tmp_path / "open.pdf"))
        writer.encrypt(password, owner_password="owner")
        writer.write(tmp_path / name)
        assert read(tmp_path / name, password="sesame") == read(tmp_path / "open.pdf", password="sesame")
    for password, message in ((None, "needs a password"), ("barley", "the password is wrong")):
        with pytest.raises(ValueError, match=f"locked.pdf: {message}"):
            read(tmp_path / "locked.pdf", password=password)


def test_fax_gets_square_pixels_and_a_thumbnail_is_no_page(tmp_path):
    thumbnail = PAGES[0].resize((16, 24))
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    fax = save(tmp_path / "fax.tif", [PAGES[0].resize((128, 96)), thumbnail], dpi=(200, 100))
    assert load_page(fax).size == PAGES[0].size


def test_heic(tmp_path):
    PAGES[2].save(tmp_path / "photo.heic", quality=95)
    assert nearest(load_page(tmp_path / "photo.heic")) == 2


@pytest.mark.parametrize("name", ["scan.pdf", "scan.tiff"])
def test_limits_hold_before_any_page_is_decoded(tmp_path, monkeypatch, name):
    path = save(tmp_path / name, [draw_page((side, side)) for side in (99, 99, 99, 400)])
    monkeypatch.setattr(images, "MAX_PIXELS", 100_000)
    with open_document(path) as document, pytest.raises(ValueError, match=f"{name}, page 4: is 400 x 400"):
        document.check()
    monkeypatch.setattr(document_module, "MAX_PAGES", 3)
    with pytest.raises(ValueError, match=f"{name}: has more than the limit of 3 pages"):
        read(path)


@pytest.mark.parametrize("kind", ["PDF", "TIFF"])
@given(share=st.floats(0, 0.9))
def test_truncated_file_is_named_and_never_loses_pages_silently(tmp_path_factory, kind, share):
    whole = save(io.BytesIO(), format=kind).getvalue()
    path = tmp_path_factory.mktemp("cut") / "scan"
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises((ValueError, OSError), match=r"scan(, page \d)?: "):
        read(path)


@pytest.mark.parametrize(
    ("given_pages", "numbers"),
    [(None, [1, 2, 3, 4, 5]), (2, [2]), (range(1, 3), [1, 2]), ("4-, 1 - 2,2", [1, 2, 4, 5]), (np.int64(5), [5])],
)
def test_ways_to_choose_pages(given_pages, numbers):
    assert choose_pages(given_pages, 5) == numbers


@pytest.mark.parametrize("given_pages", [0, "0-2", "3-1", "2-0", "", "one", [], [1.5], "-2"])
def test_bad_choices_of_pages(given_pages):
    with pytest.raises(ValueError, match="pages must be"):
        choose_pages(given_pages, 5)


@pytest.mark.parametrize(("grain", "ink"), [(0, 228), (4, 170)])
@pytest.mark.parametrize("dark", [False, True])
def test_one_faint_word_is_not_a_blank_page(grain, ink, dark):
    def scan(text):
        page = Image.new("L", (1500, 2100), 240)
        ImageDraw.Draw(page).text((700, 900), text, ink, font_size=20)
        shading = np.linspace(0, -20, 1500) + np.random.default_rng(0).normal(0, grain, (2100, 1500))
        page = Image.fromarray((page + shading).clip(0, 255).astype(np.uint8)).convert("RGB")
        return ImageOps.invert(page) if dark else page

    assert is_blank(scan("")) and not is_blank(scan("Paid"))
