"""Opening a user's file or URL, with errors that name it."""

import contextlib
import io
import os
import ssl
import threading
import time
from collections.abc import Iterator
from typing import BinaryIO

import httpx2

MAX_DOWNLOAD_BYTES = 100_000_000
DOWNLOAD_TIMEOUT = 30.0
# A download that keeps up this many bytes a second may outlast its timeout.
STEADY_RATE = 50_000
# PDFium is not thread-safe, and neither is a caller's file or PIL image, which threads may share.
DECODING = threading.RLock()


def is_url(location: str) -> bool:
    """Return whether `location` is an HTTP or HTTPS URL."""
    return location[:8].lower().startswith(("http://", "https://"))


def open_file(location: str, timeout: float) -> BinaryIO:
    """
    Open the path or URL `location` as a seekable binary file.

    A URL or a pipe is read into memory, up to `MAX_DOWNLOAD_BYTES`. A download may take `timeout` seconds, and one
    more for every `STEADY_RATE` bytes received.
    """
    if is_url(location):
        return _download(location, timeout)
    if os.path.isfile(location):
        return open(location, "rb")
    with open(location, "rb") as stream:
        return read_stream(stream)


def read_stream(stream: BinaryIO) -> io.BytesIO:
    """Read the rest of `stream` into memory. More than `MAX_DOWNLOAD_BYTES` raises a `ValueError`."""
    content = io.BytesIO()
    while chunk := stream.read(1 << 20):
        check_download_size(content.tell() + len(chunk))
        content.write(chunk)
    return content


def check_download_size(size: int) -> None:
    """Raise a `ValueError` if `size`, in bytes, exceeds `MAX_DOWNLOAD_BYTES`."""
    if size > MAX_DOWNLOAD_BYTES:
        raise ValueError(f"is larger than the download limit of {MAX_DOWNLOAD_BYTES:,} bytes")


def _download(url: str, timeout: float) -> io.BytesIO:
    too_slow, content = f"the download is too slow for the timeout of {timeout:g} seconds", io.BytesIO()
    with httpx2.Client(follow_redirects=True, timeout=timeout, verify=ssl.create_default_context()) as client:
        # The client's timeout applies to each read, so a server that trickles its headers would never exceed it.
        watchdog = threading.Timer(timeout, client.close)
        start = time.monotonic()
        watchdog.start()
        try:
            with client.stream("GET", url) as response:
                watchdog.cancel()
                if not response.is_success:
                    raise OSError(f"the server answered {response.status_code} {response.reason_phrase}")
                for chunk in response.iter_bytes():
                    check_download_size(content.tell() + len(chunk))
                    content.write(chunk)
                    if time.monotonic() - start > timeout + content.tell() / STEADY_RATE:
                        raise OSError(too_slow)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            is_late = client.is_closed or isinstance(error, httpx2.TimeoutException)
            raise OSError(too_slow if is_late else f"the download failed: {error}") from error
        finally:
            watchdog.cancel()
    return content


@contextlib.contextmanager
def errors_named(name: object) -> Iterator[None]:
    """Re-raise any `OSError` or `ValueError` from the `with` block with `name` in front of its message."""
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{name}: no such file") from error
    except PermissionError as error:
        raise PermissionError(f"{name}: {error.strerror or error}") from error
    except OSError as error:
        raise OSError(f"{name}: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
