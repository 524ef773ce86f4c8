"""Finding the documents among a job's files and folders, and in their e-mails."""

import email
import email.policy
import hashlib
import io
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from ..documents.files import errors_named, read_stream
from ..documents.images import is_image
from ..documents.invoice_xml import is_invoice_xml
from ..documents.pdf import is_pdf
from ..tables.result_table import replace_file
from .remote import File, RemoteFile, files_under

# A file with such a name is taken whatever it holds, so that a damaged one gets an error row.
SUFFIXES = {".pdf", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".heic", ".heif", ".avif", ".bmp", ".gif"}
_HEAD_BYTES = 65_536


@dataclass
class Listing:
    """The `files` to read, the `labels` of those that came out of e-mails, and the names of what was `skipped`."""

    files: list[File] = field(default_factory=list)
    labels: dict[File, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)


def list_files(paths: Iterable[File], with_xml: bool = False, attachments: Path | None = None) -> Listing:
    """
    Files as given, and the documents in folders and their subfolders, except hidden ones. Each comes once.

    A subfolder that cannot be listed, or a link to one that is gone, is listed itself, and so gets an error row.

    Args:
        paths: Files and folders.
        with_xml: Whether invoices in XML count as documents.
        attachments: The folder into which those of `.eml` files are unpacked. Without one, e-mails are skipped.
    """
    listing, seen = Listing(), set[str]()
    for path in paths:
        found, has_any = _files_at(path), False
        for file in found:
            if (place := os.path.realpath(file) if isinstance(file, Path) else file.url) in seen:
                has_any = True
            elif attachments is not None and Path(str(file).partition("::")[0]).suffix.lower() == ".eml":
                has_any |= _add_attachments(listing, file, with_xml, attachments)
            elif file == path or _may_be_document(file, with_xml):
                listing.files.append(file)
                has_any = True
            else:
                listing.skipped.append(str(file))
            seen.add(place)
        if not has_any and path not in found:
            raise ValueError(f"{path}: has no PDFs or images")
    return listing


def _files_at(path: File) -> list[File]:
    if isinstance(path, RemoteFile):
        return [*files_under(path)]
    if not os.path.lexists(path):
        raise FileNotFoundError(f"{path}: no such file or folder")
    return [*sorted(_files_in(path, set()))] if os.path.isdir(path) else [path]


def _files_in(folder: Path, visited: set[str]) -> Iterator[Path]:
    visited.add(os.path.realpath(folder))
    try:
        # Links come last, so that a folder goes by its own name.
        paths = sorted(folder.iterdir(), key=lambda path: (os.path.islink(path), path))
    except OSError:
        yield folder
        return
    for path in (path for path in paths if not path.name.startswith(".")):
        if not os.path.isdir(path):
            yield path
        elif os.path.realpath(path) not in visited:
            yield from _files_in(path, visited)


def _may_be_document(file: File, with_xml: bool) -> bool:
    """By its name, or else by its content. One that cannot be opened may be."""
    if Path(str(file).partition("::")[0]).suffix.lower() in SUFFIXES:
        return True
    try:
        if isinstance(file, RemoteFile):
            return _is_document(file.head(_HEAD_BYTES), with_xml)
        # Opening a pipe would wait for ever.
        if file.exists() and not (file.is_file() or file.is_dir()):
            return False
        with file.open("rb") as content:
            return _is_document(content.read(_HEAD_BYTES), with_xml)
    except OSError:
        return True


def _is_document(content: bytes, with_xml: bool) -> bool:
    head = io.BytesIO(content[:_HEAD_BYTES])
    return is_pdf(head) or is_image(content) or (with_xml and is_invoice_xml(head))


def _add_attachments(listing: Listing, mail: File, with_xml: bool, folder: Path) -> bool:
    """Says whether it has any that can be read."""
    try:
        attached = list(_attachments_of(mail))
    except (OSError, ValueError) as error:
        warnings.warn(str(error), stacklevel=1)
        attached = []
    count = len(listing.files)
    for at, (name, content) in enumerate(attached):
        if not (Path(name).suffix.lower() in SUFFIXES or _is_document(content, with_xml)):
            listing.skipped.append(f"{mail}/{name}")
            continue
        # The sender's name for it never becomes a path. Its own is the same in every run, and for no other e-mail.
        whose = os.fsencode(os.path.relpath(mail, folder) if isinstance(mail, Path) else mail.url)
        suffix = Path(name).suffix if re.fullmatch(r"\.[A-Za-z0-9]{1,5}", Path(name).suffix) else ""
        path = folder / f"{hashlib.sha256(whose + content).hexdigest()[:20]}-{at}{suffix}"
        with errors_named(path):
            if not path.exists():
                folder.parent.mkdir(parents=True, exist_ok=True)
                folder.mkdir(0o700, exist_ok=True)
                replace_file(path, content)
        listing.files.append(path)
        is_repeated = name in (earlier for earlier, _ in attached[:at])
        listing.labels[path] = f"{mail}/{name}" + f" ({at + 1})" * is_repeated
    listing.skipped += [str(mail)] * (not attached)
    return len(listing.files) > count


def _attachments_of(mail: File) -> Iterator[tuple[str, bytes]]:
    """Their names and contents, also from forwarded e-mails. Pictures within the text are logos as a rule."""
    if isinstance(mail, RemoteFile):
        content = mail.download()
    else:
        with errors_named(mail):
            if not mail.is_file():
                raise ValueError("is not a file")
            with mail.open("rb") as file:
                content = read_stream(file)
    message: Any = email.message_from_bytes(content.getvalue(), policy=email.policy.default)
    parts = [(part, part.get_payload(decode=True) or b"") for part in message.walk() if not part.is_multipart()]
    text = b"".join(body for part, body in parts if part.get_content_type() == "text/html")
    for part, body in parts:
        is_in_text = (
            "Content-ID" in part and f"cid:{str(part['Content-ID']).strip('<>')}".encode(errors="replace") in text
        )
        if (part.get_filename() or part.get_content_maintype() != "text") and not (is_in_text and is_image(body)):
            yield PureWindowsPath(part.get_filename() or "attachment").name[:200], body
