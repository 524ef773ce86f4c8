"""Every document in a folder, an e-mail, an archive or a portfolio gets a row or a notice."""

import base64
import email.message
import io
import zipfile
from pathlib import Path

import pikepdf
import pytest
from PIL import Image

from inksift.documents import containers
from inksift.documents.document import open_document

from .scripted_reader import marked_page
from .test_corrections import column, invoice
from .test_extract_command import extract, reader  # noqa: F401
from .typed_pdfs import laid_out_pdf

pytestmark = pytest.mark.usefixtures("reader")


def picture(size, kind="PNG"):
    marked_page(0).resize(size, Image.Resampling.NEAREST).save(content := io.BytesIO(), kind)
    return content.getvalue()


def mail(attached, in_text=()):
    message = email.message.EmailMessage()
    message.set_content("".join(f'<img src="cid:{name}">' for name in in_text), subtype="html")
    for name in in_text:
        message.add_related(in_text[name], "image", "png", cid=f"<{name}>", filename=name)
    for name, content in attached.items():
        message.add_attachment(content, "application", "octet-stream", filename=name)
    return bytes(message)


def archive(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as opened:
        for name, each in files.items():
            opened.writestr(name, each)
    return content.getvalue()


def portfolio(files):
    with pikepdf.open(io.BytesIO(laid_out_pdf("This is a portfolio"))) as pdf:
        pdf.Root.Collection = pikepdf.Dictionary()
        for name, each in files.items():
            pdf.attachments[name] = pikepdf.AttachedFileSpec(pdf, each, filename=name)
        pdf.save(content := io.BytesIO())
    return content.getvalue()


def listed(files):
    Path("scans/a #1.png").unlink(missing_ok=True)
    for name, content in files.items():
        Path("scans", name).write_bytes(content)
    assert extract("out.csv", "--workers", "0") == 0
    return [each.removeprefix("scans/") for each in column("out.csv", "file")]


def test_files_are_known_by_their_content_and_a_skipped_one_fails_strict(capsys):
    files = {"b.jfif": picture((120, 160), "JPEG"), "c.bin": picture((120, 160), "PDF"), "d.txt": b"<o:p>Dear</o:p>"}
    assert listed(files | {"e.docx": archive({"[Content_Types].xml": "", "a.png": picture((9, 9))})}) == [
        "b.jfif",
        "c.bin",
    ]
    assert "Skipped 2, in which no document" in capsys.readouterr().err
    assert extract("out.csv", "--strict") == 1 and "has no row for scans/d.txt" in capsys.readouterr().err


def test_a_mail_gives_its_attachments_pasted_photos_and_forwarded_mails(capsys):
    attached = {"../../up.xml": invoice(1), "bad.pdf": b"words", "terms.docx": b"PK"}
    forwarded = b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
    files = {
        "a.eml": mail(attached, {"logo.png": picture((200, 50)), "photo.png": picture((480, 640))}),
        "b.eml": forwarded + base64.encodebytes(mail({"inner.xml": invoice(2)})),
        "c.eml": b"Content-Type: application/xml\nContent-Disposition: attachment; filename*\n\n" + invoice(3),
    }
    names = ["a.eml/up.xml", "a.eml/bad.pdf", "a.eml/photo.png", "b.eml/forwarded.eml/inner.xml", "c.eml/attachment"]
    assert listed(files) == listed({}) == names and "logos: scans/a.eml/logo.png" in capsys.readouterr().err
    assert [each.partition(":")[0] for each in column("out.csv", "error") if each] == ["scans/a.eml/bad.pdf"]


def test_a_moved_mail_keeps_its_row_and_a_deleted_one_leaves_no_copy():
    listed({"a.eml": mail({"one.xml": invoice(1)}), "b.xml": invoice(2)})
    Path("scans/a.eml").rename("scans/moved.eml")
    assert listed({}) == ["moved.eml/one.xml", "b.xml"]
    Path("scans/moved.eml").unlink()
    assert len(listed({})) == 2 and not list(Path(".out.csv.attachments").iterdir())


def test_archives_and_portfolios_are_read_as_folders():
    pages = {"one.pdf": picture((120, 160), "PDF"), "two.pdf": picture((120, 170), "PDF")}
    files = {"a.zip": archive({"in/" + name: each for name, each in pages.items()}), "b.pdf": portfolio(pages)}
    assert listed(files) == ["a.zip/in/one.pdf", "a.zip/in/two.pdf", "b.pdf/one.pdf", "b.pdf/two.pdf"]
    for name, cause in (("a.zip", "not a readable"), ("b.pdf", "cover of a portfolio")):
        with pytest.raises(ValueError, match=cause), open_document(f"scans/{name}") as document:
            document.check()


def test_a_container_past_a_limit_gets_a_notice(monkeypatch):
    monkeypatch.setattr(containers, "MAX_UNPACKED_BYTES", 100_000)
    deep = invoice(1)
    for _ in range(containers.MAX_DEPTH + 1):
        deep = archive({"inner": deep})
    with pytest.warns(UserWarning, match="could not be unpacked: .* the limit") as warned:
        assert listed({"a.zip": deep, "b.zip": archive({"big.pdf": bytes(100_001)}), "c.xml": invoice(2)}) == ["c.xml"]
    assert len(warned) == 2
