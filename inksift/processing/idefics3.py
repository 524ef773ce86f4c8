"""The processor of SmolVLM and other Idefics3 models."""

from typing import Any, ClassVar

from transformers import BatchFeature, Idefics3Processor

from ..configuration.auto_import import AutoImportMixin
from ..configuration.defaults import PRINT_SIZE
from .sheets import sift_images


class TokenCorrIdefics3Processor(AutoImportMixin, Idefics3Processor):
    """
    An [`Idefics3Processor`] that can sift pages, and pads on the left as batched generation needs.

    Example:

    ```python
    >>> from PIL import Image
    >>> from inksift import TokenCorrIdefics3Processor

    >>> processor = TokenCorrIdefics3Processor.from_pretrained("HuggingFaceTB/SmolVLM-500M-Instruct")
    >>> chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is the total due?"}]}]
    >>> prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
    >>> inputs = processor(images=[Image.open("invoice.png")], text=prompt, sift=True, return_tensors="pt")
    ```
    """

    auto_import = ("AutoProcessor", "TokenCorrIdefics3Processor")
    text_kwargs: ClassVar[dict[str, Any]] = {"padding_side": "left"}

    def __call__(
        self, images: Any = None, *args: Any, sift: bool = False, print_size: int = PRINT_SIZE, **kwargs: Any
    ) -> BatchFeature:
        """
        Prepare images and prompts for the model. All other arguments and the result are as in [`Idefics3Processor`].

        Args:
            images: The pages.
            sift: Whether each page is replaced by its sheet, which has the blank space removed.
            print_size: The height of the smaller text on a sheet, in pixels.
        """
        if sift:
            images, kwargs = sift_images(self, images, print_size, kwargs)
        return super().__call__(images, *args, **kwargs)
