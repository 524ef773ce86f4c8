"""Access to a job's input files, which may be local or at an fsspec URL such as `s3://bucket/scans`."""

import contextlib
import hashlib
import io
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec

from ..documents.files import check_download_size, errors_named, read_stream


@dataclass(frozen=True, order=True)
class RemoteFile:
    """A file or folder at an fsspec `url`."""

    url: str

    def __str__(self) -> str:
        return self.url

    def digest(self) -> str:
        """Return a fingerprint made of the file's URL and metadata, so that a resumed run need not download it."""
        with _storage(self.url) as (system, path):
            known = {key.lower(): value for key, value in system.info(path).items()}
        marks = (str(known[key]) for key in ("size", "etag", "mtime", "lastmodified", "updated") if key in known)
        # Include the URL, since different files can have the same size and time.
        return f"{self.url} {' '.join(marks)}"

    def head(self, size: int) -> bytes:
        """Download and return the first `size` bytes of the file."""
        with _storage(self.url) as (system, path):
            return system.cat_file(path, 0, size)

    def download(self) -> io.BytesIO:
        """Download the file, subject to the size limit, into a buffer whose `name` is the URL."""
        with _storage(self.url) as (system, path):
            check_download_size(system.size(path) or 0)
            with system.open(path, "rb") as stream:
                content = read_stream(stream)
        content.name = self.url
        return content


File = Path | RemoteFile


def as_file(name: str) -> File:
    """Return a `RemoteFile` if `name` is a URL, including a chained fsspec URL, and otherwise a `Path`."""
    return RemoteFile(name) if re.match(r"(\w[\w+]+::)*\w[\w+]+://", name) else Path(name)


def digest(file: File) -> str:
    """
    Return a fingerprint of the content of `file`: its SHA-256 if it is local, or else `RemoteFile.digest`.

    Raises:
        ValueError: If a local path is a folder, a pipe or a device.
    """
    if isinstance(file, RemoteFile):
        return file.digest()
    with errors_named(file):
        if stat.S_ISDIR(mode := file.stat().st_mode):
            raise ValueError("is a folder that cannot be listed")
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(mode):
            raise ValueError("is a pipe or a device, not a file")
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()


def readable(file: File) -> Path | io.BytesIO:
    """Return `file` in a form that `open_document` accepts: a local path as it is, and a remote file downloaded."""
    return file.download() if isinstance(file, RemoteFile) else file


def files_under(folder: RemoteFile) -> list[RemoteFile]:
    """Return the files in `folder` and its subfolders, except hidden ones, or `[folder]` if it is itself a file."""
    first, chained, rest = folder.url.partition("::")
    with _storage(folder.url) as (system, root):
        if system.isfile(root):
            return [folder]
        if not system.exists(root):
            raise FileNotFoundError
        names = [name.removeprefix(root).lstrip("/") for name in system.find(root)]
    names = [name for name in names if "/." not in f"/{name}"]
    return [RemoteFile(first + "/" * (not first.endswith("/")) + name + chained + rest) for name in sorted(names)]


@contextlib.contextmanager
def _storage(url: str) -> Iterator[tuple[Any, str]]:
    with errors_named(url):
        try:
            yield fsspec.core.url_to_fs(url)
        except (OSError, ValueError):
            raise
        except Exception as error:  # Each storage has its own errors, and its package may be missing.
            raise OSError(str(error)) from error
