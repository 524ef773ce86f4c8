"""From a file to an upright RGB page."""

import contextlib
import http.client
import io
import os
import urllib.request
import warnings
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 80_000_000
MAX_DOWNLOAD_BYTES = 100_000_000
DOWNLOAD_TIMEOUT = 30.0
_URL_STARTS = ("http://", "https://", "data:image/")

PageSource = str | os.PathLike[str] | Image.Image


def load_page(source: PageSource, timeout: float = DOWNLOAD_TIMEOUT) -> Image.Image:
    """The page in a path, a URL or a PIL image, as a viewer would show it."""
    with _open(source, timeout) as image:
        return _flatten(_to_8_bits(ImageOps.exif_transpose(image)))


def check_page(source: PageSource) -> None:
    """Raises what `load_page` would for a missing, unknown or oversized file, without decoding it."""
    with _open(source, DOWNLOAD_TIMEOUT):
        pass


@contextlib.contextmanager
def _open(source: PageSource, timeout: float) -> Iterator[Image.Image]:
    """Errors, those of decoding inside the block too, come out with the file's name."""
    if not isinstance(source, str | os.PathLike | Image.Image):
        raise ValueError(f"image must be a path, a URL or a PIL image, got {type(source).__name__}")
    name = (getattr(source, "filename", "") or "image") if isinstance(source, Image.Image) else os.fspath(source)
    name = "the data URL" if name.lower().startswith("data:image/") else name
    try:
        with contextlib.ExitStack() as stack:
            if isinstance(source, Image.Image):
                image = source
            else:
                location = os.fspath(source)
                file = _download(location, timeout) if location.lower().startswith(_URL_STARTS) else location
                with warnings.catch_warnings(action="ignore"):
                    image = stack.enter_context(Image.open(file))
                if image.format == "TIFF" and getattr(image, "is_animated", False):
                    raise ValueError("has several pages; give one page at a time")
            if not 0 < image.width * image.height <= MAX_PIXELS:
                raise ValueError(f"is {image.width} x {image.height}; a page must have 1 to {MAX_PIXELS:,} pixels")
            yield image
    except Image.DecompressionBombError as error:
        raise ValueError(f"{name}: has more than the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise ValueError(f"{name}: not a readable image, such as PNG, JPEG, WebP or TIFF") from error
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{name}: no such file") from error
    except (OSError, http.client.HTTPException) as error:
        raise OSError(f"{name}: {getattr(error, 'strerror', None) or error}") from error
    except (ValueError, SyntaxError) as error:  # Pillow reports some damaged files as SyntaxError.
        raise ValueError(f"{name}: {error}") from error


def _download(url: str, timeout: float) -> io.BytesIO:
    with urllib.request.urlopen(url, timeout=timeout) as response:
        content = response.read(MAX_DOWNLOAD_BYTES + 1)
    if len(content) > MAX_DOWNLOAD_BYTES:
        raise ValueError(f"is larger than the download limit of {MAX_DOWNLOAD_BYTES:,} bytes")
    return io.BytesIO(content)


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
