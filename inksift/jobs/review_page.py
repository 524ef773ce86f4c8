"""One self-contained web page that shows each flagged value beside its cut-out from the document."""

import base64
import contextlib
import functools
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image, ImageDraw

from ..documents.document import DocumentOptions, Page, open_document
from ..documents.files import errors_named
from ..extraction.choosing import WORKED_OUT
from ..extraction.record import Field, Record
from ..extraction.rules import Rule
from ..tables.result_table import plain, replace_file
from .field_records import ExtractedDocument
from .remote import readable

_MARK = b'<meta name="generator" content="inksift review 1">'
_WIDTH = 900
_SENTENCES = {
    "unsure": "The reading is uncertain, or another value fits about as well.",
    "not found": "No value was found.",
    "cut short": "The reading ran into its limit, and may be incomplete.",
    "nothing else bears it out": "Only one sign points to this value, so it may be another's.",
    "not among the page's words": "The model read it, but the page's words do not have it.",
    "no sum bears the rows out": "The rows do not add up to the net or the total.",
    WORKED_OUT: "It was not read, but worked out from other figures.",
}
_SIGNS = {"==": "equal", "<=": "be at most", ">=": "be at least", "*": "times", " + ": " plus ", " - ": " minus "}


def check_review_file(path: Path) -> None:
    """
    Check that a review page may be written to `path`, and create its folder.

    Raises:
        ValueError: If `path` does not end in `.html` or `.htm`.
        FileExistsError: If `path` exists and is not an earlier review page, the only file that may be overwritten.
    """
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"{path}: the review's name must end in .html")
    if path.exists() and _MARK not in path.read_bytes()[:500]:
        raise FileExistsError(f"{path}: exists, and is not a review of inksift extract")
    path.parent.mkdir(parents=True, exist_ok=True)


def write_review(path: Path, documents: Sequence[ExtractedDocument], options: DocumentOptions) -> None:
    """
    Write a self-contained HTML page that shows each flagged or corrected value with a cut-out of its document.

    Args:
        path: The HTML file to write.
        documents: All documents of the table. Those without such values are only counted.
        options: How to open the documents' files.
    """
    shown = [(each.label, list(_entries(each, fields, options))) for each in documents if (fields := _shown(each))]
    flagged = sum(any(entry["doubts"] for entry in entries) for _, entries in shown)
    template = jinja2.Template(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"), autoescape=True)
    with errors_named(path):
        page = template.render(documents=shown, flagged=flagged, total=len(documents))
        replace_file(path, page.encode(errors="replace"))


def _shown(document: ExtractedDocument) -> Record:
    record = document.found.record if document.found else {}
    return {name: each for name, each in record.items() if each.doubts or each.source == "correction"}


def _entries(document: ExtractedDocument, fields: Record, options: DocumentOptions) -> Iterator[dict[str, Any]]:
    pictures = {}
    # The file may have moved or changed since its row was written.
    with contextlib.suppress(OSError, ValueError), open_document(readable(document.file or Path()), options) as opened:
        page = functools.cache(opened.page)
        pictures = {name: _cut_out(page(each.page or 1), each) for name, each in fields.items()}
    for name, field in fields.items():
        rows = field.value if isinstance(field.value, list) else [{name: field.value}]
        entry = {"name": name, "lines": [" | ".join(map(plain, row.values())) for row in rows], "field": field}
        yield entry | {"doubts": list(map(in_plain_words, field.doubts)), "picture": pictures.get(name)}


def in_plain_words(doubt: str) -> str:
    """Expand a field's `doubt`, which is worded briefly to fit a table cell, into a full sentence."""
    if match := re.fullmatch(r"(?:(row \d+) )?breaks the rule (.*)", doubt):
        return f"{(match[1] or 'it').capitalize()} does not fit the other values. {_rule_in_words(match[2])}"
    return _SENTENCES.get(doubt) or f"{'It is a' if doubt.startswith('a ') else doubt[0].upper()}{doubt[1:]}."


def _rule_in_words(rule: str) -> str:
    """Spell out the first alternative of `rule`, as in "The total should equal net plus tax."."""
    text = Rule.parse(rule).alternatives()[0].expression
    # The tolerance of a comparison is of no use to a person.
    text = re.sub(r"^abs\((.*) - (\w+)\) <= .*", r"\2 == \1", text)
    text = re.sub(r"sum\((\w+)\.(\w+)\)", r"sum of each \2 in \1", text)
    text = re.sub(r"abs\((\w+)\)", r"\1", text)
    text = re.sub(r" (?=[=<>]= )", " should ", text)
    for sign, words in _SIGNS.items():
        text = text.replace(sign, words)
    return f"The {text.replace('_', ' ')}."


def _cut_out(page: Page, field: Field) -> str:
    """
    Return a base64 JPEG of the band of `page` around `field`, or of the whole page if the field has no box.

    The band spans the page's width, so that the value's caption shows too.
    """
    picture = page.image.copy()
    if field.box is not None:
        x0, y0, x1, y1 = (edge * picture.width / page.size[0] for edge in field.box)
        # Pillow draws a border inwards, where it would cover the value.
        width = max(picture.width // 400, 2)
        frame = x0 - 2 * width, y0 - 2 * width, x1 + 2 * width, y1 + 2 * width
        ImageDraw.Draw(picture).rectangle(frame, outline=(215, 25, 28), width=width)
        margin = picture.height / 16
        picture = picture.crop((0, max(y0 - margin, 0), picture.width, min(y1 + margin, picture.height)))
    picture.thumbnail((_WIDTH, 2 * _WIDTH), Image.Resampling.LANCZOS)
    picture.save(content := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(content.getvalue()).decode()
