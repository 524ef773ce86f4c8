"""The pipeline of SmolVLM and other Idefics3 models, with a quicker way from crops to tensors."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..processing.prompts import encode_page_prompt
from .chat import ChatPipeline


class Idefics3Pipeline(ChatPipeline):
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
