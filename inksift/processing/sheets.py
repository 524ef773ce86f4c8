"""Making the sheet that suits a model's processor, for the pipeline, training, `explain` and the processors."""

from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any

from PIL import Image

from ..configuration.compression import CompressionConfig
from ..configuration.defaults import PRINT_SIZE
from ..documents.document import load_page
from ..sifting.excerpt import Excerpt, draw_excerpt
from ..sifting.ink import Ink
from ..sifting.sheet import Sheet
from ..sifting.sift import sift_page
from ..transformers_internals import kwargs_by_modality
from .families import Sizing, sizing_of, usual_crops

# The settings of an image processor that determine which image sizes it takes.
_GEOMETRY = (
    *("do_resize", "size", "resample", "do_center_crop", "crop_size", "do_image_splitting", "max_image_size"),
    *("grids", "min_patches", "max_patches", "image_grid_pinpoints", "patch_size", "merge_size"),
    *("crop_to_patches", "max_image_tiles"),
)


@dataclass(frozen=True)
class SheetMaker:
    """
    Turns an RGB page into its sheet. It holds plain values, so a worker process can run it without Transformers.

    Args:
        sift: Whether blank space is removed. Otherwise the sheet is the unchanged page.
        print_size: The height of the smaller text on the sheet, in pixels.
        geometry: The image processor's settings. With none, the sheet is the one that `inksift.sift` gives.
        sizing: Turns those settings into the image sizes that the model takes.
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
        Build the sheet maker for a processor.

        Args:
            processor: The model's processor. If its geometry is unknown, pages are left unchanged, since a guess could
                shrink the text.
            compression: The resolved compression, which gives `sift` and `print_size`.
            processor_kwargs: A call's arguments for the processor, which may override those two and the geometry.
        """
        sizing = sizing_of(processor.image_processor)
        if sizing is None:
            return cls(False, 0)
        kwargs, geometry = processor_kwargs, geometry_of(processor, processor_kwargs)
        if kwargs.get("sift", compression.sift) and geometry["do_resize"] is not False:
            print_size = kwargs.get("print_size", compression.print_size if compression.sift else PRINT_SIZE)
            return cls(True, print_size, geometry, sizing)
        return cls(False, 0)

    def __call__(self, page: Image.Image, ink: Ink | None = None) -> Sheet:
        """Return the sheet of `page`. `ink` is the result of `page_ink`, if the caller already has it."""
        if not self.sift:
            return Sheet.of_page(page)
        return self._with_global_view(sift_page(page, self.print_size, self.sizing(self.geometry.get, page.size), ink))

    def excerpt(self, page: Image.Image, page_size: tuple[int, int], excerpt: Excerpt) -> Sheet:
        """Return the sheet of an `excerpt` of `page`, whose boxes are in pixels of its full `page_size`."""
        sheet = draw_excerpt(page, page_size, excerpt, self.sizing(self.geometry.get, page.size))
        return self._with_global_view(replace(sheet, is_fitted=self.sift))

    def _with_global_view(self, sheet: Sheet) -> Sheet:
        side = (self.geometry.get("max_image_size") or {}).get("longest_edge", 0)
        if side and self.geometry["do_image_splitting"] and max(sheet.image.size) > side:
            return replace(sheet, global_view=sheet.image.resize((side, side), self.geometry["resample"]))
        return sheet


def processor_arguments(processor: Any, sheet: Sheet, processor_kwargs: Mapping[str, Any] = {}) -> dict[str, Any]:
    """Return `processor_kwargs` adjusted so that `processor` neither sifts nor scales `sheet` again."""
    kwargs = {name: value for name, value in processor_kwargs.items() if name not in ("sift", "print_size")}
    return _unscaled(processor, kwargs) if sheet.is_fitted else kwargs


def sift_images(processor: Any, images: Any, print_size: int, kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """
    Sift the images of a processor call that has `sift=True`.

    Args:
        processor: The processor that was called.
        images: One page, nested lists of pages, a batched array, or `None`.
        print_size: The height of the smaller text on a sheet, in pixels.
        kwargs: The call's other arguments.

    Returns:
        The sheets' images, nested as `images` are, and the arguments with which the call should go on.
    """
    CompressionConfig("sift", print_size=print_size)
    setting = geometry_of(processor, kwargs).get

    def sheets(given: Any) -> Any:
        if isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 4:
            return [sheets(each) for each in given]
        page = load_page(given)
        return sift_page(page, print_size, usual_crops(setting, page.size)).image

    return None if images is None else sheets(images), _unscaled(processor, kwargs)


def enlarges_pages(processor: Any) -> bool:
    """Return whether `processor` scales any image to its `longest_edge` by default, as Idefics3's does."""
    images = processor.image_processor
    return sizing_of(images) is usual_crops and bool(getattr(images, "max_image_size", None))


def geometry_of(processor: Any, kwargs: Mapping[str, Any] = {}) -> dict[str, Any]:
    """
    Return the image settings that affect size in a call of `processor` with `kwargs`.

    The call's arguments take precedence, then the processor's own defaults, and then the image processor's.
    """
    given = {**kwargs_by_modality(processor)["images_kwargs"], **kwargs, **kwargs.get("images_kwargs", {})}
    return {name: _plain(given.get(name, getattr(processor.image_processor, name, None))) for name in _GEOMETRY}


def _plain(setting: Any) -> Any:
    """Convert a Transformers size, which is a dataclass that iterates as key-value pairs, to a dict."""
    return dict(setting) if is_dataclass(type(setting)) else setting


def _unscaled(processor: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    if not enlarges_pages(processor):
        return dict(kwargs)
    if "images_kwargs" in kwargs:
        return {**kwargs, "images_kwargs": {**kwargs["images_kwargs"], "do_resize": False}}
    return {**kwargs, "do_resize": False}
