"""What a model is shown of a page. The pipeline, training, `explain` and the processors all ask here."""

from collections.abc import Mapping
from typing import Any

from PIL import Image

from ..configuration.compression import CompressionConfig
from ..configuration.defaults import PRINT_SIZE
from ..documents.document import load_page
from ..sifting.layout import Crops
from ..sifting.page_fit import fit_page
from ..sifting.sheet import Sheet
from ..sifting.sift import sift_page


def sheet_for(
    processor: Any, page: Image.Image, compression: CompressionConfig, processor_kwargs: Mapping[str, Any] = {}
) -> Sheet:
    """The sheet of an RGB `page` under a resolved `compression`."""
    images, kwargs = processor.image_processor, processor_kwargs
    if kwargs.get("sift", compression.sift) and _setting(images, kwargs, "do_resize") is not False:
        print_size = kwargs.get("print_size", compression.print_size if compression.sift else PRINT_SIZE)
        return sift_page(page, print_size, _crops(images, kwargs))
    # Whoever instructs the processor has chosen the size.
    if compression.print_size and not kwargs and images.do_resize and images.do_image_splitting:
        sides = images.max_image_size["longest_edge"], images.size["longest_edge"]
        box, size = fit_page(page, compression.print_size, *sides)
        return Sheet.of_box(page.resize(size, images.resample, box), box, page.size)
    return Sheet.of_page(page)


def processor_arguments(processor: Any, sheet: Sheet, processor_kwargs: Mapping[str, Any] = {}) -> dict[str, Any]:
    """What to give `processor` with `sheet`, so that it neither sifts nor scales it again."""
    kwargs = {name: value for name, value in processor_kwargs.items() if name not in ("sift", "print_size")}
    return _unscaled(processor.image_processor, kwargs) if sheet.is_fitted else kwargs


def sift_images(processor: Any, images: Any, print_size: int, kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """For a processor's `sift=True`: the sheets of `images`, nested as they are, and the arguments to go on with."""
    CompressionConfig("sift", print_size=print_size)
    crops = _crops(processor.image_processor, kwargs)

    def sheets(given: Any) -> Any:
        if isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 4:
            return [sheets(each) for each in given]
        return sift_page(load_page(given), print_size, crops).image

    return None if images is None else sheets(images), _unscaled(processor.image_processor, kwargs)


def _crops(images: Any, kwargs: Mapping[str, Any]) -> Crops:
    """The sizes that the image processor `images` passes on as they are."""
    size = _setting(images, kwargs, "size")
    if (crop := _setting(images, kwargs, "max_image_size")) is not None:
        side, splits = crop["longest_edge"], _setting(images, kwargs, "do_image_splitting")
        return Crops.squares(side, -(-size["longest_edge"] // side) if splits else 1)
    grids = _setting(images, kwargs, "grids") or [(1, 1)]
    return Crops((size["width"], size["height"]), tuple((rows, columns) for rows, columns in grids))


def _setting(images: Any, kwargs: Mapping[str, Any], name: str) -> Any:
    return {**kwargs, **kwargs.get("images_kwargs", {})}.get(name, getattr(images, name, None))


def _unscaled(images: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Idefics3's processor would enlarge a sheet to its longest edge again."""
    if not hasattr(images, "max_image_size"):
        return dict(kwargs)
    if "images_kwargs" in kwargs:
        return {**kwargs, "images_kwargs": {**kwargs["images_kwargs"], "do_resize": False}}
    return {**kwargs, "do_resize": False}
