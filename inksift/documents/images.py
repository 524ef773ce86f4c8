"""Image files, as upright RGB pages."""

import contextlib
import importlib.util
import itertools
import struct
import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 80_000_000
_THUMBNAIL_FLAG = 1

if importlib.util.find_spec("pillow_heif"):
    import pillow_heif

    pillow_heif.register_heif_opener()


class ImagePages:
    """The first `limit` pages of a TIFF, or the one page of any other file or of a PIL image."""

    def __init__(self, source: BinaryIO | Image.Image, limit: int) -> None:
        self._frames: list[int | None] = [None]
        with _pillow_errors():
            self._image: Any = source if isinstance(source, Image.Image) else Image.open(source)
            if self._image is not source and self._image.format == "TIFF":
                self._frames = list(itertools.islice(self._tiff_frames(), limit))

    def _tiff_frames(self) -> Iterator[int]:
        yield 0
        with contextlib.suppress(EOFError):
            for frame in itertools.count(1):
                self._image.seek(frame)
                if not self._image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_FLAG:
                    yield frame

    def __len__(self) -> int:
        return len(self._frames)

    def check(self, index: int) -> None:
        with _pillow_errors():
            if (frame := self._frames[index]) is not None:
                self._image.seek(frame)
        check_size(*self._image.size)

    def render(self, index: int) -> Image.Image:
        self.check(index)
        with _pillow_errors():
            return _square_pixels(_flatten(_to_8_bits(ImageOps.exif_transpose(self._image))), self._image)


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"is {width} x {height}; a page must have 1 to {MAX_PIXELS:,} pixels")


@contextlib.contextmanager
def _pillow_errors() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError as error:
        raise ValueError(f"has more than the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise ValueError("not a readable image or PDF; HEIC needs the extra inksift[heif]") from error
    except (SyntaxError, EOFError, TypeError, KeyError, RuntimeError, struct.error) as error:
        raise ValueError(f"is damaged: {error}") from error


def _square_pixels(page: Image.Image, original: Image.Image) -> Image.Image:
    """A standard fax has half as many lines to the inch as columns."""
    across, down = map(float, original.info.get("dpi", (1, 1)))
    if original.format == "TIFF" and 0 < 1.5 * down < across <= 4.5 * down:
        size = page.width, round(page.height * across / down)
        check_size(*size)
        return page.resize(size)
    return page


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip deep greys to white. Scanners store 10 or 12 bits in 16, so the values give the scale."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image, dtype=np.float32)
    full_scale = 2 ** max(int(values.max()).bit_length(), 1) - 1
    return Image.fromarray((values * (255 / full_scale)).round().clip(0, 255).astype(np.uint8))


def _flatten(image: Image.Image) -> Image.Image:
    """Puts a transparent image on white paper, or on black if its print would not show on white."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    page = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.asarray(page.convert("L")).min() > 223:
        page = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
    return page.convert("RGB")
