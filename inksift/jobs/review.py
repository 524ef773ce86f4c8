"""One self-contained web page that shows each flagged value beside its cut-out from the document."""

import base64
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image, ImageDraw

from ..documents.document import DocumentOptions, Page, open_document
from ..extraction.record import Field, Record
from .progress import Note
from .remote import readable
from .result_table import plain, replace_file

_MARK = b'<meta name="generator" content="inksift review 1">'
_WIDTH = 900


def check_review_file(path: Path) -> None:
    """Only an earlier review is ever written over."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"{path}: the review's name must end in .html")
    if path.exists() and _MARK not in path.read_bytes()[:500]:
        raise FileExistsError(f"{path}: exists, and is not a review of inksift extract")
    path.parent.mkdir(parents=True, exist_ok=True)


def write_review(path: Path, records: Sequence[tuple[Note, Record]], options: DocumentOptions) -> None:
    flagged = [(note, {name: each for name, each in record.items() if each.doubts}) for note, record in records]
    documents = [(note.label, list(_entries(note, fields, options))) for note, fields in flagged if fields]
    template = jinja2.Template(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"), autoescape=True)
    replace_file(path, template.render(documents=documents, total=len(records)).encode(errors="replace"))


def _entries(note: Note, fields: Record, options: DocumentOptions) -> Iterator[dict[str, Any]]:
    try:
        with open_document(readable(note.file), options) as document:
            pictures = {name: _cut_out(document.page(each.page or 1), each) for name, each in fields.items()}
    except (OSError, ValueError):
        # The file has moved or changed since its row was written.
        pictures = {}
    for name, field in fields.items():
        rows = field.value if isinstance(field.value, list) else [{name: field.value}]
        lines = [" | ".join(map(plain, row.values())) for row in rows]
        yield {"name": name, "lines": lines, "field": field, "picture": pictures.get(name)}


def _cut_out(page: Page, field: Field) -> str:
    """A band across the page, so that a value's caption shows too. Without a box it is the whole page."""
    picture = page.image.copy()
    if field.box is not None:
        x0, y0, x1, y1 = (edge * picture.width / page.size[0] for edge in field.box)
        ImageDraw.Draw(picture).rectangle((x0, y0, x1, y1), outline=(215, 25, 28), width=max(picture.width // 400, 2))
        margin = picture.height / 16
        picture = picture.crop((0, max(y0 - margin, 0), picture.width, min(y1 + margin, picture.height)))
    picture.thumbnail((_WIDTH, 2 * _WIDTH), Image.Resampling.LANCZOS)
    picture.save(content := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(content.getvalue()).decode()
