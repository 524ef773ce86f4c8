"""The pipeline of VisFocus, whose questions share the blocks before the first ViLMA layer."""

import math
from typing import Any

from PIL import Image, ImageOps
from torch import Tensor

from ..configuration.compression import CompressionLike
from ..processing.literal_text import warn_of_unknown_characters
from .document_qa import InksiftPipeline


class VisFocusPipeline(InksiftPipeline):
    def _encode(self, page: Image.Image, questions: list[str], **processor_kwargs: Any) -> dict[str, Any]:
        warn_of_unknown_characters(self.processor.tokenizer, questions, "the model sees <unk> in the question")
        # Donut keeps a page's shape, and would scale a thin strip to no pixels at all.
        thinnest = math.ceil(2 * max(page.size) / min(self.model.config.image_size))
        if min(page.size) < thinnest:
            page = ImageOps.pad(page, (max(page.width, thinnest), max(page.height, thinnest)), color="white")
        # Unless a question is drawn on the page, the first one's pixels serve them all.
        drawn = processor_kwargs.get("render_question", self.processor.render_question)
        requests = [
            self.processor(page if drawn or index == 0 else None, question, return_tensors="pt", **processor_kwargs)
            for index, question in enumerate(questions)
        ]
        return {"requests": [dict(request) for request in requests]}

    def _forward(
        self, inputs: dict[str, Any], compression: CompressionLike | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        kwargs, _ = self._generation_arguments(**kwargs)
        candidates = []
        for request in inputs["requests"]:
            if "pixel_values" in request:
                page = self.model.get_page_features(request.pop("pixel_values"))
            candidates.append(self._generate(page_features=page, **request, **kwargs))
        patches, tokens = (math.prod(self.model.config.stage_grids[stage]) for stage in (0, -1))
        counts = {"patches": patches, "patches_kept": patches, "tokens": tokens, "tokens_kept": tokens}
        return {"candidates": candidates, "counts": counts}

    def _decode(self, tokens: Tensor) -> list[str]:
        return self.processor.post_process_image_text_to_text(tokens)
