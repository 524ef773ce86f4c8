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

# A file with one of these suffixes is listed whatever its content, so that a damaged one gets an error row.
SUFFIXES = {".pdf", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".heic", ".heif", ".avif", ".bmp", ".gif"}
_HEAD_BYTES = 65_536


@dataclass
class Listing:
    """
    The documents that `list_files` found.

    Args:
        files: The files to read.
        labels: The name to show in the table for each file that was unpacked from an e-mail.
        skipped: The names of the files and attachments that are not documents.
    """

    files: list[File] = field(default_factory=list)
    labels: dict[File, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)


def list_files(paths: Iterable[File], with_xml: bool = False, attachments: Path | None = None) -> Listing:
    """
    List the given files, and the documents in the given folders and their subfolders.

    Hidden entries of folders are left out, and no file is listed twice. A subfolder that cannot be listed, or a broken
    link to one, is listed as if it were a file, so that it gets an error row.

    Args:
        paths: Local or remote files and folders.
        with_xml: Whether XML invoices count as documents.
        attachments: The folder into which the attachments of `.eml` files are unpacked. Without it, e-mails in folders
            are skipped.

    Raises:
        FileNotFoundError: If one of `paths` does not exist.
        ValueError: If one of the given folders has no documents.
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
        # Visit links last, so that a folder is listed under its real name rather than that of a link to it.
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
    """Return whether `file` looks like a document by its suffix or its first bytes, or cannot be opened to check."""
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
    """Unpack the documents attached to `mail` into `folder`, list them, and return whether there were any."""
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
        # The sender's file name is untrusted, so it never becomes a path. A hash gives a name that is the same in
        # every run and differs between e-mails.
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
    """
    Yield the name and content of each attachment of `mail`, including those of forwarded e-mails.

    Images embedded in the HTML body are skipped, since they are usually logos.
    """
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
