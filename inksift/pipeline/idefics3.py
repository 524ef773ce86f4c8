"""The pipeline of SmolVLM and other Idefics3 models, which can read a page at any size."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..configuration.compression import CompressionConfig
from ..processing.page_fit import fit_page
from ..processing.prompts import encode_page_prompt
from .chat import ChatPipeline
from .ready_page import ReadyPage


class Idefics3Pipeline(ChatPipeline):
    def _prefill(
        self, page: Image.Image, compression: CompressionConfig, processor_kwargs: dict[str, Any]
    ) -> ReadyPage:
        images = self.processor.image_processor
        # Whoever instructs the processor has chosen the size.
        if not compression.print_size or processor_kwargs or not (images.do_resize and images.do_image_splitting):
            return super()._prefill(page, compression, processor_kwargs)
        sides = images.max_image_size["longest_edge"], images.size["longest_edge"]
        box, size = fit_page(page, compression.print_size, *sides)
        prefilled = super()._prefill(page.resize(size, images.resample, box), compression, {"do_resize": False})
        return prefilled._replace(token_map=_with_margins(prefilled.token_map, box, page.size))

    def _page_inputs(self, page: Image.Image, processor_kwargs: dict[str, Any]) -> dict[str, Tensor]:
        if processor_kwargs.keys() - {"size", "do_resize"}:
            return super()._page_inputs(page, processor_kwargs)
        # The stock steps after cropping copy the page six times, in up to 64 bits. A table gives the same values.
        as_bytes = {"do_rescale": False, "do_normalize": False, "do_pad": False}
        inputs = dict(encode_page_prompt(self.processor, page, **processor_kwargs, **as_bytes))
        crops, table = inputs["pixel_values"], self._pixel_table().to(self.device, self.dtype)
        inputs["pixel_values"] = pixels = table.new_empty(crops.shape)
        for crop, levels in zip(pixels[0], crops[0].to(self.device), strict=True):
            torch.gather(table, 1, levels.flatten(1).long(), out=crop.flatten(1))
        return inputs

    def _pixel_table(self) -> Tensor:
        """What the image processor makes of each level of each channel: (3, 256)."""
        ramp = Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16)).convert("RGB")
        unscaled = {"do_resize": False, "do_image_splitting": False, "max_image_size": {"longest_edge": 16}}
        return self.processor.image_processor(ramp, **unscaled, return_tensors="pt")["pixel_values"].view(3, 256)


def _with_margins(token_map: Tensor, box: tuple[int, int, int, int], size: tuple[int, int]) -> Tensor:
    """Extends the `token_map` of a `box`, (rows, columns), to the whole page of `size`, with -1 for no token."""
    rows, columns = token_map.shape
    across, down = columns / (box[2] - box[0]), rows / (box[3] - box[1])
    margins = box[0] * across, (size[0] - box[2]) * across, box[1] * down, (size[1] - box[3]) * down
    return torch.nn.functional.pad(token_map, [round(margin) for margin in margins], value=-1)
