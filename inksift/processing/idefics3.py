"""The processor of SmolVLM and other Idefics3 models."""

from typing import Any, ClassVar

from transformers import BatchFeature, Idefics3Processor

from ..configuration.auto_import import AutoImportMixin
from ..configuration.defaults import PRINT_SIZE
from .sheets import sift_images


class TokenCorrIdefics3Processor(AutoImportMixin, Idefics3Processor):
    """[`Idefics3Processor`], padding on the left as batched generation needs."""

    auto_import = ("AutoProcessor", "TokenCorrIdefics3Processor")
    text_kwargs: ClassVar[dict[str, Any]] = {"padding_side": "left"}

    def __call__(
        self, images: Any = None, *args: Any, sift: bool = False, print_size: int = PRINT_SIZE, **kwargs: Any
    ) -> BatchFeature:
        """With `sift`, each image is replaced by its sheet, on which the smaller print is `print_size` pixels high."""
        if sift:
            images, kwargs = sift_images(self, images, print_size, kwargs)
        return super().__call__(images, *args, **kwargs)
