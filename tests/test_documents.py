import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pikepdf
import pypdf
import pypdfium2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pikepdf import Dictionary, Name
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
    for limit in ("MAX_PIXELS", "MAX_PHOTO_PIXELS"):
        monkeypatch.setattr(images, limit, 100_000)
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


@pytest.mark.parametrize("name", ["scan.tiff", "scan.heic"])
def test_every_page_is_read_from_a_file_or_its_pil_image(tmp_path, name):
    image = Image.open(path := save(tmp_path / name))
    assert [nearest(page) for page in read(path).values()] == [0, 1, 2]
    assert read(image) == read(path) and image.tell() == 0
    image.seek(2)
    assert [nearest(page) for page in read(image).values()] == [2]


def test_leading_thumbnail_is_no_page(tmp_path):
    thumbnail, page = PAGES[0].resize((16, 24)), PAGES[1].copy()
    page.encoderinfo = {"tiffinfo": {254: 0}}
    assert load_page(save(tmp_path / "scan.tif", [thumbnail, page], tiffinfo={254: 1})).tobytes() == page.tobytes()


def write_pdf(path, content=b"BT /F 40 Tf 20 20 Td (Total) Tj ET", root=(), **entries):
    with pikepdf.new() as document:
        page = document.add_blank_page(page_size=(200, 100)).obj
        page.Contents = document.make_stream(content)
        for name, value in ({"Resources": {"/Font": {"/F": font("Type1", "Helvetica")}}} | entries).items():
            page[f"/{name}"] = value(document) if callable(value) else value
        for name, value in dict(root).items():
            document.Root[f"/{name}"] = value
        document.save(path)
    return path


def font(kind, name, **entries):
    return Dictionary(Type=Name.Font, Subtype=Name(f"/{kind}"), BaseFont=Name(f"/{name}"), **entries)


def test_crop_box_that_misses_the_page_is_ignored(tmp_path):
    cropped = write_pdf(tmp_path / "cropped.pdf", CropBox=[900, 900, 1500, 1500])
    assert load_page(cropped) == load_page(write_pdf(tmp_path / "plain.pdf"))


def test_pdfs_with_nothing_to_read_say_why(tmp_path):
    write_pdf(tmp_path / "xfa.pdf", root={"NeedsRendering": True, "AcroForm": {"/Fields": [], "/XFA": []}})
    pikepdf.new().save(tmp_path / "none.pdf")
    revised = write_pdf(tmp_path / "cut.pdf").read_bytes() + b"4 0 obj <</Length 900>> stream\nBT"
    (tmp_path / "cut.pdf").write_bytes(revised)
    for name, cause in (("xfa", "dynamic XFA form"), ("none", "has no pages"), ("cut", "cut short")):
        with pytest.raises(ValueError, match=f"{name}.pdf: .*{cause}"):
            read(tmp_path / f"{name}.pdf")


def test_words_are_drawn_or_their_missing_font_is_named(tmp_path, recwarn):
    system = Dictionary(Registry="Adobe", Ordering="GB1", Supplement=2)
    inner = font("CIDFontType0", "STSong-Light", CIDSystemInfo=system, FontDescriptor=Dictionary(Flags=6))
    chinese = font("Type0", "STSong-Light", Encoding=Name("/UniGB-UCS2-H"), DescendantFonts=[inner])
    path = write_pdf(
        tmp_path / "a.pdf", b"BT /F 40 Tf 20 20 Td <5e944ed8> Tj ET", Resources={"/Font": {"/F": chinese}}
    )
    assert is_blank(load_page(path)) == any("a.pdf, page 1: the font STSong" in str(each.message) for each in recwarn)


def test_soft_mask_counts_towards_the_limit(tmp_path):
    def resources(document):
        grey = {"Subtype": Name.Image, "ColorSpace": Name.DeviceGray, "BitsPerComponent": 8}
        mask = document.make_stream(b"", Width=40_000, Height=40_000, **grey)
        return {"/XObject": {"/I": document.make_stream(b"0", Width=1, Height=1, SMask=mask, **grey)}}

    with pytest.raises(ValueError, match=r"a\.pdf: is 40000 x 40000"):
        load_page(write_pdf(tmp_path / "a.pdf", b"/I Do", Resources=resources))


def test_threads_draw_text_pdfs_as_one_thread_does(tmp_path):
    paths = [write_pdf(tmp_path / f"{n}.pdf", b"BT /F 20 Tf 9 9 Td (Total %d) Tj ET" % n) for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(load_page, paths * 4)) == [load_page(path) for path in paths] * 4


def test_check_opens_a_long_pdf_a_fixed_number_of_times(tmp_path, monkeypatch):
    with open_document(save(tmp_path / "long.pdf", [Image.new("1", (8, 8)) for _ in range(30)])) as document:
        opened, stock = [], pikepdf.open
        monkeypatch.setattr(pikepdf, "open", lambda *args, **kwargs: opened.append(args) or stock(*args, **kwargs))
        monkeypatch.setattr(pypdfium2, "PdfDocument", None)
        document.check()
    assert len(opened) == 1


def test_pil_image_whose_file_is_closed_gives_its_loaded_page_with_a_warning(tmp_path):
    with Image.open(save(tmp_path / "scan.tiff")) as image:
        image.load()
    with pytest.warns(UserWarning, match="only its first page"):
        assert [nearest(page) for page in read(image).values()] == [0]
