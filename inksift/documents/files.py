"""Opening a user's file or URL, with errors that name it."""

import contextlib
import http.client
import io
import os
import urllib.request
from collections.abc import Iterator
from typing import BinaryIO

MAX_DOWNLOAD_BYTES = 100_000_000
DOWNLOAD_TIMEOUT = 30.0
_DATA_URL_STARTS = ("data:image/", "data:application/pdf")


def open_file(location: str, timeout: float) -> BinaryIO:
    """A file that can seek. A URL's or a pipe's content is read into memory."""
    is_url = location.lower().startswith(("http://", "https://", *_DATA_URL_STARTS))
    if not is_url and os.path.isfile(location):
        return open(location, "rb")
    with urllib.request.urlopen(location, timeout=timeout) if is_url else open(location, "rb") as stream:
        content = stream.read(MAX_DOWNLOAD_BYTES + 1)
    if len(content) > MAX_DOWNLOAD_BYTES:
        raise ValueError(f"is larger than the download limit of {MAX_DOWNLOAD_BYTES:,} bytes")
    return io.BytesIO(content)


@contextlib.contextmanager
def errors_named(location: str | os.PathLike[str]) -> Iterator[None]:
    name = "the data URL" if os.fspath(location).lower().startswith(_DATA_URL_STARTS) else location
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{name}: no such file") from error
    except (OSError, http.client.HTTPException) as error:
        raise OSError(f"{name}: {getattr(error, 'strerror', None) or error}") from error
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
