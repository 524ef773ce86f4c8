"""The files inside an e-mail, a ZIP archive or a PDF portfolio."""

import base64
import contextlib
import email
import email.policy
import io
import zipfile
from collections.abc import Iterator
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any, BinaryIO, NamedTuple

from PIL import Image

from .files import MAX_DOWNLOAD_BYTES, read_stream
from .images import is_image
from .pdf import is_pdf, portfolio_files

MAX_FILES, MAX_UNPACKED_BYTES, MAX_DEPTH = 10_000, 2_000_000_000, 5
# A picture in a mail's text with fewer pixels is taken for a logo. A legible receipt has more.
_LOGO_PIXELS = 150_000
# Office documents are ZIP archives with one of these files.
_OFFICE_FILES = {"[Content_Types].xml", "mimetype"}


class Member(NamedTuple):
    """A file with its `name` inside its container and its `content`. `is_logo` marks a small picture in a mail."""

    name: str
    content: bytes
    is_logo: bool = False


def unpack(name: str, file: BinaryIO) -> Iterator[Member] | None:
    """
    Open a container, and those inside it.

    Args:
        name: The file's name, by whose suffix an e-mail is known.
        file: The seekable file, which must stay open while the result is consumed.

    Returns:
        The files inside, or `None` if this is no container. Consuming them raises a `ValueError` beyond `MAX_FILES`,
        `MAX_UNPACKED_BYTES` or `MAX_DEPTH`, or whatever the container's library raises if it is damaged.
    """
    members = _members(name, file)
    return None if members is None else _limited(_flattened(members, 1))


def _members(name: str, file: BinaryIO) -> Iterator[Member] | None:
    file.seek(0)
    if name.lower().endswith(".eml"):
        return _in_mail(read_stream(file).getvalue())
    if file.read(4) == b"PK\x03\x04":
        with contextlib.suppress(zipfile.BadZipFile):
            archive = zipfile.ZipFile(file)
            return None if _OFFICE_FILES.intersection(archive.namelist()) else _in_archive(archive)
    files = portfolio_files(file) if is_pdf(file) else None
    return None if files is None else (Member(_last_part(name), content) for name, content in files)


def _flattened(members: Iterator[Member], depth: int) -> Iterator[Member]:
    if depth > MAX_DEPTH:
        raise ValueError(f"has more than the limit of {MAX_DEPTH} archives or mails in one another")
    for member in members:
        inner = _members(member.name, io.BytesIO(member.content))
        if inner is None:
            yield member
            continue
        for each in _flattened(inner, depth + 1):
            yield each._replace(name=f"{member.name}/{each.name}")


def _limited(members: Iterator[Member]) -> Iterator[Member]:
    size = 0
    for count, member in enumerate(members, start=1):
        size += len(member.content)
        _check_total(count, size)
        yield member


def _check_total(count: int, size: int) -> None:
    if count > MAX_FILES or size > MAX_UNPACKED_BYTES:
        raise ValueError(f"holds more than the limit of {MAX_FILES:,} files or {MAX_UNPACKED_BYTES:,} bytes")


def _in_archive(archive: zipfile.ZipFile) -> Iterator[Member]:
    files = [each for each in archive.infolist() if not each.is_dir()]
    _check_total(len(files), sum(each.file_size for each in files))
    for entry in sorted(files, key=lambda each: each.filename):
        if any(part.startswith(".") for part in PurePosixPath(entry.filename).parts if part != ".."):
            continue
        if entry.file_size > MAX_DOWNLOAD_BYTES:
            raise ValueError(f"its file {entry.filename} is larger than the limit of {MAX_DOWNLOAD_BYTES:,} bytes")
        yield Member(entry.filename[-200:], archive.read(entry))


def _in_mail(content: bytes) -> Iterator[Member]:
    """Yield the attachments of a mail and of those that it forwards, and then the pictures in its text."""
    message: Any = email.message_from_bytes(content, policy=email.policy.default)
    parts = [(part, part.get_payload(decode=True) or b"") for part in message.walk() if not part.is_multipart()]
    text = b"".join(body for part, body in parts if part.get_content_type() == "text/html")
    pictures = []
    for part, body in parts:
        reference = f"cid:{str(part['Content-ID']).strip('<>')}".encode(errors="replace")
        if reference in text and is_image(body):
            pictures.append(Member(_name_of(part) or "picture", body, _is_small(body)))
        elif _name_of(part) or part.get_content_maintype() != "text":
            yield Member(_name_of(part) or "attachment", body)
    yield from pictures
    for part in message.walk():
        # The standard forbids this encoding, so Python's parser takes the mail inside for a text.
        if part.get_content_type() == "message/rfc822" and part["Content-Transfer-Encoding"] == "base64":
            name = (_name_of(part) or "forwarded").removesuffix(".eml")
            yield Member(f"{name}.eml", base64.b64decode(part.get_payload(0).get_payload()))


def _name_of(part: Any) -> str:
    # Python's parser of headers fails on some that are cut short.
    with contextlib.suppress(IndexError):
        return _last_part(part.get_filename() or "")
    return "attachment"


def _last_part(name: str) -> str:
    return PureWindowsPath(name).name[:200]


def _is_small(picture: bytes) -> bool:
    with contextlib.suppress(OSError, Image.DecompressionBombError), Image.open(io.BytesIO(picture)) as opened:
        return opened.width * opened.height < _LOGO_PIXELS
    return False
