"""What a model is shown of a page. The pipeline, training, `explain` and the processors all ask here."""

import functools
from collections.abc import Mapping
from typing import Any

from PIL import Image

from ..configuration.compression import CompressionConfig
from ..configuration.defaults import PRINT_SIZE
from ..documents.document import load_page
from ..sifting.page_fit import fit_page
from ..sifting.sheet import Sheet
from ..sifting.sift import sift_page
from .families import Sizing, usual_crops


def sheet_for(
    processor: Any,
    page: Image.Image,
    compression: CompressionConfig,
    processor_kwargs: Mapping[str, Any] = {},
    sizing: Sizing = usual_crops,
) -> Sheet:
    """The sheet of an RGB `page` under a resolved `compression`."""
    images, kwargs = processor.image_processor, processor_kwargs
    if kwargs.get("sift", compression.sift) and _setting(images, kwargs, "do_resize") is not False:
        print_size = kwargs.get("print_size", compression.print_size if compression.sift else PRINT_SIZE)
        return sift_page(page, print_size, sizing(functools.partial(_setting, images, kwargs), page.size))
    # Whoever instructs the processor has chosen the size.
    if (
        compression.print_size
        and not kwargs
        and enlarges_pages(processor)
        and images.do_resize
        and images.do_image_splitting
    ):
        sides = images.max_image_size["longest_edge"], images.size["longest_edge"]
        box, size = fit_page(page, compression.print_size, *sides)
        return Sheet.of_box(page.resize(size, images.resample, box), box, page.size)
    return Sheet.of_page(page)


def processor_arguments(processor: Any, sheet: Sheet, processor_kwargs: Mapping[str, Any] = {}) -> dict[str, Any]:
    """What to give `processor` with `sheet`, so that it neither sifts nor scales it again."""
    kwargs = {name: value for name, value in processor_kwargs.items() if name not in ("sift", "print_size")}
    return _unscaled(processor, kwargs) if sheet.is_fitted else kwargs


def sift_images(processor: Any, images: Any, print_size: int, kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """For a processor's `sift=True`: the sheets of `images`, nested as they are, and the arguments to go on with."""
    CompressionConfig("sift", print_size=print_size)
    setting = functools.partial(_setting, processor.image_processor, kwargs)

    def sheets(given: Any) -> Any:
        if isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 4:
            return [sheets(each) for each in given]
        return sift_page(page := load_page(given), print_size, usual_crops(setting, page.size)).image

    return None if images is None else sheets(images), _unscaled(processor, kwargs)


def enlarges_pages(processor: Any) -> bool:
    """Idefics3's processor scales any picture to its longest edge, unless it is told otherwise."""
    return bool(getattr(processor.image_processor, "max_image_size", None))


def _setting(images: Any, kwargs: Mapping[str, Any], name: str) -> Any:
    return {**kwargs, **kwargs.get("images_kwargs", {})}.get(name, getattr(images, name, None))


def _unscaled(processor: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    if not enlarges_pages(processor):
        return dict(kwargs)
    if "images_kwargs" in kwargs:
        return {**kwargs, "images_kwargs": {**kwargs["images_kwargs"], "do_resize": False}}
    return {**kwargs, "do_resize": False}
