"""What a model is shown of a page. The pipeline, training, `explain` and the processors all ask here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any

from PIL import Image

from ..configuration.compression import CompressionConfig
from ..configuration.defaults import PRINT_SIZE
from ..documents.document import load_page
from ..sifting.ink import Ink
from ..sifting.sheet import Sheet
from ..sifting.sift import sift_page
from ..transformers_internals import kwargs_by_modality
from .families import Sizing, sizing_of, usual_crops

# The settings of an image processor that say which pictures it takes.
_GEOMETRY = (
    *("do_resize", "size", "resample", "do_center_crop", "crop_size", "do_image_splitting", "max_image_size"),
    *("grids", "min_patches", "max_patches", "image_grid_pinpoints", "patch_size", "merge_size"),
    *("crop_to_patches", "max_image_tiles"),
)


@dataclass(frozen=True)
class SheetMaker:
    """
    Turns an RGB page into its sheet. It holds plain values, so a worker process runs it without Transformers.

    Args:
        sift: Whether the blank is taken out.
        print_size: The height of the smaller print on the sheet.
        geometry: The image processor's settings. With none, the sheet is the one that `inksift.sift` gives.
        sizing: What those settings mean in the model's family.
    """

    sift: bool
    print_size: int
    geometry: Mapping[str, Any] = field(default_factory=dict)
    sizing: Sizing = usual_crops

    @classmethod
    def of(
        cls,
        processor: Any,
        compression: CompressionConfig,
        processor_kwargs: Mapping[str, Any] = {},
    ) -> "SheetMaker":
        """
        The one for `processor`, under a resolved `compression` and a call's arguments for the processor. One whose
        geometry is unknown gets the page as it is, since a guess could shrink the print.
        """
        if (sizing := sizing_of(processor.image_processor)) is None:
            return cls(False, 0)
        kwargs, geometry = processor_kwargs, geometry_of(processor, processor_kwargs)
        if kwargs.get("sift", compression.sift) and geometry["do_resize"] is not False:
            print_size = kwargs.get("print_size", compression.print_size if compression.sift else PRINT_SIZE)
            return cls(True, print_size, geometry, sizing)
        return cls(False, 0)

    def __call__(self, page: Image.Image, ink: Ink | None = None) -> Sheet:
        """`ink` is the `page_ink`, if the caller has it."""
        if not self.sift:
            return Sheet.of_page(page)
        geometry = self.geometry
        sheet = sift_page(page, self.print_size, self.sizing(geometry.get, page.size), ink)
        side = (geometry.get("max_image_size") or {}).get("longest_edge", 0)
        if side and geometry["do_image_splitting"] and max(sheet.image.size) > side:
            return replace(sheet, global_view=sheet.image.resize((side, side), geometry["resample"]))
        return sheet


def processor_arguments(processor: Any, sheet: Sheet, processor_kwargs: Mapping[str, Any] = {}) -> dict[str, Any]:
    """What to give `processor` with `sheet`, so that it neither sifts nor scales it again."""
    kwargs = {name: value for name, value in processor_kwargs.items() if name not in ("sift", "print_size")}
    return _unscaled(processor, kwargs) if sheet.is_fitted else kwargs


def sift_images(processor: Any, images: Any, print_size: int, kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """For a processor's `sift=True`: the sheets of `images`, nested as they are, and the arguments to go on with."""
    CompressionConfig("sift", print_size=print_size)
    setting = geometry_of(processor, kwargs).get

    def sheets(given: Any) -> Any:
        if isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 4:
            return [sheets(each) for each in given]
        return sift_page(page := load_page(given), print_size, usual_crops(setting, page.size)).image

    return None if images is None else sheets(images), _unscaled(processor, kwargs)


def enlarges_pages(processor: Any) -> bool:
    """Idefics3's processor scales any picture to its longest edge, unless it is told otherwise."""
    images = processor.image_processor
    return sizing_of(images) is usual_crops and bool(getattr(images, "max_image_size", None))


def geometry_of(processor: Any, kwargs: Mapping[str, Any] = {}) -> dict[str, Any]:
    """The image processor's settings in a call with `kwargs`. The processor has defaults of its own for some."""
    given = {**kwargs_by_modality(processor)["images_kwargs"], **kwargs, **kwargs.get("images_kwargs", {})}
    return {name: _plain(given.get(name, getattr(processor.image_processor, name, None))) for name in _GEOMETRY}


def _plain(setting: Any) -> Any:
    """A size is a dataclass of Transformers, which iterates as the pairs of a dict."""
    return dict(setting) if is_dataclass(type(setting)) else setting


def _unscaled(processor: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    if not enlarges_pages(processor):
        return dict(kwargs)
    if "images_kwargs" in kwargs:
        return {**kwargs, "images_kwargs": {**kwargs["images_kwargs"], "do_resize": False}}
    return {**kwargs, "do_resize": False}
