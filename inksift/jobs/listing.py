"""Finding the documents among a job's files and folders, and in their e-mails, archives and portfolios."""

import contextlib
import hashlib
import io
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..documents.containers import Member, unpack
from ..documents.files import errors_named
from ..documents.images import is_image
from ..documents.invoice_xml import is_invoice_xml
from ..documents.pdf import is_pdf
from ..tables.result_table import replace_file
from .remote import File, RemoteFile, files_under

# A file with one of these suffixes is listed whatever its content, so that a damaged one gets an error row.
SUFFIXES = {".pdf", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".heic", ".heif", ".avif", ".bmp", ".gif"}
_HEAD_BYTES = 65_536
# Beside each unpacked file, one with this suffix has the relative path of its container.
_SOURCE = ".container"


@dataclass
class Listing:
    """
    The documents that `list_files` found.

    Args:
        files: The files to read.
        labels: The name to show in the table for each file that was unpacked from another.
        skipped: The names of the files and attachments that are not documents.
        logos: The names of the small pictures in the text of e-mails, which are not read either.
    """

    files: list[File] = field(default_factory=list)
    labels: dict[File, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    logos: list[str] = field(default_factory=list)


def list_files(paths: Iterable[File], with_xml: bool = False, attachments: Path | None = None) -> Listing:
    """
    List the given files, and the documents in the given folders and their subfolders.

    Hidden entries of folders are left out, and no file is listed twice. A subfolder that cannot be listed, or a broken
    link to one, is listed as if it were a file, so that it gets an error row.

    Args:
        paths: Local or remote files and folders.
        with_xml: Whether XML invoices count as documents.
        attachments: The folder into which e-mails, ZIP archives and PDF portfolios are unpacked. Copies whose source
            is gone are deleted from it. Without it, nothing is unpacked.

    Raises:
        FileNotFoundError: If one of `paths` does not exist.
        ValueError: If one of the given folders has no documents.
    """
    listing, seen = Listing(), set[str]()
    for path in paths:
        found, count = _files_at(path), len(listing.files)
        places = {_place(file): file for file in reversed(found)}
        for file in (file for file in found if places[_place(file)] == file and _place(file) not in seen):
            if attachments is not None and _add_contents(listing, file, with_xml, attachments):
                continue
            if file == path or _may_be_document(file, with_xml):
                listing.files.append(file)
            else:
                listing.skipped.append(str(file))
        if len(listing.files) == count and path not in found and seen.isdisjoint(places):
            raise ValueError(f"{path}: has no PDFs or images")
        seen.update(places)
    if attachments is not None:
        _delete_stray_copies(attachments, seen, set(listing.files))
    return listing


def _place(file: File) -> str:
    return os.path.realpath(file) if isinstance(file, Path) else file.url


def _suffix(file: File) -> str:
    return Path(str(file).partition("::")[0]).suffix.lower()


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
    if _suffix(file) in SUFFIXES:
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


def _add_contents(listing: Listing, file: File, with_xml: bool, folder: Path) -> bool:
    """If `file` is a container, unpack its documents into `folder` and list them. Return whether it is one."""
    is_named_so = _suffix(file) in (".eml", ".zip")
    if not (os.path.isfile(file) if isinstance(file, Path) else is_named_so):
        return False
    names: list[str] = []
    try:
        with file.open("rb") if isinstance(file, Path) else file.download() as content:
            if (members := unpack(_suffix(file), content)) is None:
                return False
            for at, member in enumerate(members):
                label = f"{file}/{member.name}" + f" ({at + 1})" * (member.name in names)
                names.append(member.name)
                if member.is_logo:
                    listing.logos.append(label)
                elif Path(member.name).suffix.lower() in SUFFIXES or _is_document(member.content, with_xml):
                    listing.files.append(copy := _copy(member, at, file, folder))
                    listing.labels[copy] = label
                else:
                    listing.skipped.append(label)
    except Exception as error:  # Whatever one file does, the run goes on.
        if not (is_named_so or names):
            return False
        warnings.warn(f"{file}: could not be unpacked: {error}", stacklevel=1)
        names = []
    if not names:
        listing.skipped.append(str(file))
    return True


def _copy(member: Member, at: int, container: File, folder: Path) -> Path:
    """Save the file that is at the place `at` in `container` in `folder`, and return its path."""
    # The sender's file name is untrusted, so it never becomes a path. A hash gives a name that is the same in every
    # run and differs between containers.
    source = os.fsencode(os.path.relpath(container, folder) if isinstance(container, Path) else container.url)
    suffix = Path(member.name).suffix if re.fullmatch(r"\.[A-Za-z0-9]{1,5}", Path(member.name).suffix) else ""
    path = folder / f"{hashlib.sha256(source + member.content).hexdigest()[:20]}-{at}{suffix}"
    with errors_named(path):
        folder.parent.mkdir(parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        if isinstance(container, Path):
            path.with_name(path.name + _SOURCE).write_bytes(source)
        if not path.exists():
            replace_file(path, member.content)
    return path


def _delete_stray_copies(folder: Path, listed: set[str], copies: set[File]) -> None:
    """Delete the copies in `folder` whose container is gone, or has been `listed` and gave only other `copies`."""
    for note in folder.glob(f"*{_SOURCE}"):
        with contextlib.suppress(FileNotFoundError):
            container, copy = os.path.normpath(folder / os.fsdecode(note.read_bytes())), note.with_suffix("")
            if copy not in copies and (os.path.realpath(container) in listed or not os.path.exists(container)):
                copy.unlink(missing_ok=True)
                note.unlink()
