"""Decoding image files to upright RGB pages."""

import contextlib
import importlib.util
import itertools
import struct
import warnings
from collections.abc import Generator, Iterator
from typing import Any, BinaryIO

from PIL import ExifTags, Image, UnidentifiedImageError

from .files import DECODING
from .pixels import in_8_bits, on_paper, reduction

MAX_PIXELS = 80_000_000
# JPEGs and the images in PDFs get a higher limit: a JPEG is downscaled as it is decoded, and PDFium spends three bytes
# on a pixel where Pillow spends four.
MAX_PHOTO_PIXELS = 120_000_000
# The accepted formats, by Pillow's names. Pillow knows more, but would hand EPS to Ghostscript.
FORMATS = (
    *("JPEG", "PNG", "TIFF", "WEBP", "HEIF", "AVIF", "JPEG2000", "BMP", "GIF", "PPM"),
    *("DIB", "PCX", "DCX", "PSD", "ICO", "QOI", "SGI", "SUN", "XBM", "XPM", "TGA"),
)
# The formats whose frames are pages. In the others, further frames are an animation or a depth map.
_WITH_PAGES = ("TIFF", "HEIF", "DCX")
# These formats have signatures so weak that other kinds of file often match them.
_WEAKLY_MARKED = ("DIB", "PCX", "ICO", "SGI", "XBM")
_HEIC = (b"ftyphei", b"ftypmif1")
_JPEG = ("JPEG", "MPO")
_THUMBNAIL_OR_MASK = 0b101
_Turn = Image.Transpose
# The transposition that undoes each EXIF orientation. From 5 on, the width and the height change places.
_UPRIGHT = {2: _Turn.FLIP_LEFT_RIGHT, 3: _Turn.ROTATE_180, 4: _Turn.FLIP_TOP_BOTTOM, 5: _Turn.TRANSPOSE}
_UPRIGHT |= {6: _Turn.ROTATE_270, 7: _Turn.TRANSVERSE, 8: _Turn.ROTATE_90}
_SIDEWAYS = (5, 6, 7, 8)

if importlib.util.find_spec("pillow_heif"):
    import pillow_heif

    pillow_heif.register_heif_opener()


def is_image(content: bytes) -> bool:
    """Return whether `content` starts with the signature of a supported image format that has a reliable one."""
    Image.init()
    checks = (Image.OPEN[name][1] for name in FORMATS if name in Image.OPEN and name not in _WEAKLY_MARKED)
    return any(check and check(content[:16]) for check in checks) or content[4:].startswith(_HEIC)


class ImagePages:
    """
    Decodes the pages of an image file or a PIL image.

    Args:
        source: A seekable file or a PIL image. If the caller has moved a PIL image to a later frame, that frame is its
            only page.
        limit: The most pages to take from a multi-page image.
    """

    def __init__(self, source: BinaryIO | Image.Image, limit: int) -> None:
        self._source = source
        self._frames: list[int | None] = [None]
        is_closed = False
        with self._open() as image:
            if image.format == "EPS":
                raise ValueError("is EPS, which is not read; save it as a PDF")
            if limit > 1 and image.format in _WITH_PAGES and image.tell() == 0 and getattr(image, "is_animated", 0):
                try:
                    self._frames = list(itertools.islice(_page_frames(image), limit)) or [0]
                except ValueError:
                    if image is not source or image.tell():
                        raise
                    is_closed = True
        if is_closed:
            warnings.warn("the image's file is closed, so only its first page is read", stacklevel=1)

    def __len__(self) -> int:
        return len(self._frames)

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        """Yield the image. A file is opened anew each time, so that no decoded page stays in memory."""
        with _pillow_errors():
            if not isinstance(self._source, Image.Image):
                yield _identify(self._source)
                return
            frame = self._source.tell()
            try:
                yield self._source
            finally:
                if self._source.tell() != frame:
                    self._source.seek(frame)

    def check(self, indices: list[int]) -> Generator[None, None, None]:
        """Check the pixel count of the pages at `indices`, yielding after each so that errors can name the page."""
        with self._open() as image:
            for index in indices:
                self._seek(image, index)
                yield

    def _seek(self, image: Image.Image, index: int) -> None:
        frame = self._frames[index]
        if frame is not None:
            image.seek(frame)
        check_size(*image.size, is_photo=image.format in _JPEG)

    def texts(self, indices: list[int]) -> list[str]:
        """Return an empty text for each of `indices`, since images have no text layer."""
        return [""] * len(indices)

    def render(self, index: int) -> tuple[Image.Image, tuple[int, int], tuple[()]]:
        """
        Decode the page at `index`, counted from 0.

        Returns:
            The upright RGB image, which is downscaled if it is huge, the page's full (width, height), and no words.
        """
        with self._open() as image:
            self._seek(image, index)
            size, tags = image.size, dict(getattr(image, "tag_v2", {}))
            if image is not self._source and image.format in _JPEG and (factor := reduction(size)) > 1:
                # The decoder divides by powers of two only.
                image.draft(None, tuple(max(side >> (factor - 1).bit_length(), 1) for side in size))
            page = in_8_bits(image, is_negative=tags.get(ExifTags.Base.PhotometricInterpretation) == 0)
            # Read the tag after decoding, by which time Pillow has rotated a TIFF itself and dropped the tag.
            orientation = image.getexif().get(ExifTags.Base.Orientation)
            dpi = image.info.get("dpi", (1, 1)) if tags else (1, 1)
        del image
        page = on_paper(page)
        if orientation in _UPRIGHT:
            page, size = page.transpose(_UPRIGHT[orientation]), size[::-1] if orientation in _SIDEWAYS else size
        dpi = dpi[::-1] if tags.get(ExifTags.Base.Orientation) in _SIDEWAYS else dpi
        return *_square_pixels(page, size, dpi), ()


def loaded_copy(image: Image.Image) -> Image.Image | None:
    """
    Return an in-memory copy of `image` that renders to the same page.

    The result is `None` if the page depends on the frames, tags or pixel limit of the file's format, which a copy
    loses.
    """
    if image.format in (*_WITH_PAGES, "EPS") or not 0 < image.width * image.height <= MAX_PIXELS:
        return None
    with DECODING, _pillow_errors():
        return image.copy()


def check_size(width: int, height: int, is_photo: bool = False) -> None:
    """Raise a `ValueError` if an image has no pixels, or more than `MAX_PIXELS` (`MAX_PHOTO_PIXELS` if `is_photo`)."""
    limit = MAX_PHOTO_PIXELS if is_photo else MAX_PIXELS
    if not 0 < width * height <= limit:
        raise ValueError(f"is {width} x {height}; a page must have 1 to {limit:,} pixels")


def _identify(file: BinaryIO) -> Image.Image:
    Image.init()
    try:
        return Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])
    except UnidentifiedImageError as error:
        file.seek(0)
        head = file.read(12)
        if not head:
            cause = "it is empty"
        elif head[4:].startswith(_HEIC) and "HEIF" not in Image.OPEN:
            cause = "HEIC needs the extra inksift[heif]"
        else:
            cause = "it is damaged, or another kind of file"
        raise ValueError(f"not a readable image or PDF: {cause}") from error


def _page_frames(image: Any) -> Iterator[int]:
    with contextlib.suppress(EOFError):
        for frame in itertools.count():
            image.seek(frame)
            if not getattr(image, "tag_v2", {}).get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_OR_MASK:
                yield frame


@contextlib.contextmanager
def _pillow_errors() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError as error:
        raise ValueError(f"is past the limit of {MAX_PIXELS:,} pixels, or {MAX_PHOTO_PIXELS:,} for a JPEG") from error
    except (SyntaxError, EOFError, TypeError, LookupError, ArithmeticError, RuntimeError, struct.error) as error:
        raise ValueError(f"is damaged: {error}") from error


def _square_pixels(page: Image.Image, size: tuple[int, int], dpi: Any) -> tuple[Image.Image, tuple[int, int]]:
    """Stretch a page whose pixels are not square. A standard fax has half as many lines to the inch as columns."""
    coarse, fine = sorted(map(float, dpi))
    if not 0 < 1.5 * coarse < fine <= 4.5 * coarse:
        return page, size
    width, height = (round(side * fine / float(each)) for side, each in zip(size, dpi, strict=True))
    check_size(width, height)
    factor = reduction((width, height))
    return page.resize((-(-width // factor), -(-height // factor))), (width, height)
