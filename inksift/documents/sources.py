"""The forms in which a caller may give a document, and their conversion to a file or a PIL image."""

import base64
import contextlib
import copy
import io
import os
import re
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from .files import (
    DECODING,
    DOWNLOAD_TIMEOUT,
    MAX_DOWNLOAD_BYTES,
    check_download_size,
    errors_named,
    is_url,
    open_file,
    read_stream,
)
from .images import check_size, loaded_copy

# Error messages cut a longer URL to this length, and do not quote other longer text unless it is an existing path.
_LONGEST_NAME = 255
_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]+")
_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class PageOf:
    """
    A reference to the page of a file that a label belongs to.

    Args:
        path: The file.
        number: The page number, counted from 1. It is ignored for a single-page file, and may then be `None`.
        rotate: The degrees to turn the page clockwise, or `None` to leave that to the `DocumentOptions`.
    """

    path: Path
    number: int | None
    rotate: int | None = None

    def __str__(self) -> str:
        return str(self.path)


# A tensor counts as an array, and a sequence holds the pages of one document.
PageSource = str | os.PathLike[str] | PageOf | bytes | BinaryIO | Image.Image | np.ndarray | Sequence[Any]


def is_single_source(value: object) -> bool:
    """Return whether `value` is one document rather than a collection of requests, even if it is iterable."""
    kinds = str | os.PathLike | PageOf | bytes | bytearray | memoryview | Image.Image
    return isinstance(value, kinds) or hasattr(value, "read") or getattr(value, "ndim", 0) > 1


def source_name(source: Any) -> str:
    """Return the name that error messages use for `source`. It never contains the document's content."""
    if isinstance(source, os.PathLike | PageOf):
        return str(source) if isinstance(source, PageOf) else os.fsdecode(source)
    if not isinstance(source, str):
        name = getattr(source, "filename", None) or getattr(source, "name", None)
        return os.fsdecode(name) if isinstance(name, str | os.PathLike) else "image"
    if is_url(source):
        return source if len(source) <= _LONGEST_NAME else f"{source[:_LONGEST_NAME]}..."
    if os.path.lexists(source):
        return source
    if _is_data_url(source):
        return "the data URL"
    return "the text given as image" if len(source) > _LONGEST_NAME or _is_base64(source) else source


@contextlib.contextmanager
def open_source(source: Any, timeout: float) -> Iterator[BinaryIO | Image.Image]:
    """
    Open a single source for the length of a `with` block.

    Args:
        source: A path, a URL, base64 text, bytes, a binary file, a PIL image, an array or a tensor. A caller's file is
            left open, and keeps its position if it is seekable.
        timeout: The timeout for downloading a URL, in seconds.

    Yields:
        A PIL image for an image, an array or a tensor, and otherwise a seekable binary file.
    """
    if isinstance(source, Image.Image):
        yield source
    elif isinstance(source, bytes | bytearray | memoryview):
        yield io.BytesIO(source)
    elif hasattr(source, "read"):
        yield _own_view(source)
    elif hasattr(source, "ndim"):
        yield _array_to_picture(source)
    elif isinstance(source, str) and not is_url(source) and not os.path.lexists(source):
        yield _decode_text(source)
    else:
        with open_file(os.fsdecode(source), timeout) as file:
            yield file


def reopenable(source: Any, timeout: float = DOWNLOAD_TIMEOUT) -> PageSource:
    """
    Return `source` in a form that can be opened more than once.

    A URL or a pipe is read at once into an in-memory file that keeps its name. `timeout` is a download's, in seconds.
    """
    if not (isinstance(source, str | os.PathLike) or hasattr(source, "read")):
        return source
    with errors_named(name := source_name(source)), open_source(source, timeout) as file:
        if not isinstance(file, io.BytesIO):
            return source
        content = io.BytesIO(file.getvalue())
        content.name = name
        return content


def portable(source: Any, timeout: float) -> PageOf | Path | bytes | None:
    """
    Return `source` as an absolute path, a `PageOf` or bytes, which another process can open any number of times.

    Images, arrays and lists give `None`. A URL is downloaded at once, with a `timeout` in seconds.
    """
    if isinstance(source, PageOf):
        return replace(source, path=source.path.resolve())
    if isinstance(source, Image.Image) or _is_array(source) or not is_single_source(source):
        return None
    with errors_named(source_name(source)), open_source(source, timeout) as file:
        if isinstance(file, io.BytesIO):
            return file.getvalue()
        # A worker may have another working directory, and names such as /dev/stdin mean other files to it.
        path = Path(os.fsdecode(source)).resolve()
        return path if path.is_file() else file.read()  # type: ignore[union-attr]


def snapshot(source: Any) -> PageSource | None:
    """Return a copy of `source` that the caller's later changes cannot affect, or `None` if there is no cheap one."""
    if isinstance(source, list | tuple):
        pages = [snapshot(each) for each in source]
        return None if any(each is None for each in pages) else pages
    if isinstance(source, PageOf) or not is_single_source(source):
        return source
    if _is_array(source):
        return source.detach().clone() if hasattr(source, "detach") else copy.copy(source)
    with errors_named(name := source_name(source)):
        if isinstance(source, Image.Image):
            return loaded_copy(source)
        if isinstance(source, str | os.PathLike):
            # A URL or base64 text cannot change, so it needs no copy.
            if not os.path.isfile(source):
                return source
            if os.path.getsize(source) > MAX_DOWNLOAD_BYTES:
                return None
            content = io.BytesIO(Path(source).read_bytes())
        else:
            content = _own_view(source) if hasattr(source, "read") else io.BytesIO(source)
    content.name = name
    return content


def _is_array(source: Any) -> bool:
    return hasattr(source, "ndim") and not isinstance(source, memoryview)


def _is_data_url(text: str) -> bool:
    return text[:5].lower() == "data:"


def _is_base64(text: str) -> bool:
    # Short text could just as well be a mistyped path. Only a PNG, recognised by its prefix, is ever that short.
    return (len(text) > _LONGEST_NAME or text.startswith("iVBOR")) and bool(_BASE64.fullmatch(text))


def _decode_text(text: str) -> io.BytesIO:
    check_download_size(len(text) * 3 // 4)
    if _is_data_url(text):
        with urllib.request.urlopen(text) as stream:
            return io.BytesIO(stream.read())
    if _is_base64(text):
        return io.BytesIO(base64.b64decode(text + "=="))
    if len(text) > _LONGEST_NAME:
        raise ValueError("is not a path, a URL or base64")
    raise FileNotFoundError


def _own_view(file: Any) -> io.BytesIO:
    """Copy a caller's file into memory: all of a seekable one, whatever its position, or the rest of a stream."""
    if isinstance(file, io.BytesIO):
        return io.BytesIO(file.getvalue())
    if isinstance(file.read(0), str):
        raise ValueError('is open as text; open it with "rb"')
    if not (hasattr(file, "seekable") and file.seekable()):
        return read_stream(file)
    with DECODING, contextlib.ExitStack() as stack:
        stack.callback(file.seek, file.tell())
        file.seek(0)
        return read_stream(file)


def _array_to_picture(array: Any) -> Image.Image:
    """
    Convert an array or a tensor to a PIL image.

    Its shape is (height, width), (height, width, channels) or (channels, height, width). Floats range from 0 to 1 or
    from 0 to 255.
    """
    shape = tuple(array.shape)
    is_first = len(shape) == 3 and shape[0] in _CHANNELS and shape[2] not in _CHANNELS
    if len(shape) != 2 and not is_first and not (len(shape) == 3 and shape[2] in _CHANNELS):
        raise ValueError(f"has the shape {shape}, where a picture has a height, a width, and 1, 3 or 4 channels")
    check_size(*(shape[:0:-1] if is_first else shape[1::-1]))
    if hasattr(array, "detach"):
        array = (array.float() if array.is_floating_point() else array).detach().cpu()
    values = np.moveaxis(np.asarray(array), 0, -1) if is_first else np.asarray(array)
    if values.dtype != np.uint8:
        least = float(values.min())
        most = float(values.max())
        if not 0 <= least <= most <= (65535 if values.dtype.kind in "iu" else 255):
            raise ValueError(f"has values from {least:g} to {most:g}, where a picture's run from 0 to 1 or to 255")
        full_scale = 1 if most <= 1 else 2 ** max(int(most).bit_length(), 8) - 1
        values = (values * np.float32(255 / full_scale)).round().astype(np.uint8)
    return Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)
