"""The pipeline of VisFocus, whose questions share the blocks before the first ViLMA layer."""

import math
from typing import Any

import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..configuration.compression import CompressionLike
from ..modeling.decoder_attention import recording_attention
from ..processing.literal_text import warn_of_unknown_characters
from ..processing.sheets import sheet_for
from .document_qa import InksiftPipeline
from .evidence import on_page, reading_map


class VisFocusPipeline(InksiftPipeline):
    def _encode(self, page: Image.Image, questions: list[str], **processor_kwargs: Any) -> dict[str, Any]:
        warn_of_unknown_characters(self.processor.tokenizer, questions, "the model sees <unk> in the question")
        sheet, kwargs = sheet_for(self.processor, page, self.model.config.resolve_compression(), processor_kwargs)
        requests = self._requests(sheet.image, questions, **kwargs)
        return {"requests": requests, "sheet": sheet, "questions": questions, "processor_kwargs": kwargs}

    def _requests(self, page: Image.Image, questions: list[str], **processor_kwargs: Any) -> list[dict[str, Tensor]]:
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
        return [dict(request) for request in requests]

    def _forward(
        self, inputs: dict[str, Any], compression: CompressionLike | None = None, locate: bool = False, **kwargs: Any
    ) -> dict[str, Any]:
        kwargs, _ = self._generation_arguments(**kwargs)
        candidates, maps, sheet = [], [], inputs["sheet"]
        for request, question in zip(inputs["requests"], inputs["questions"], strict=True):
            if "pixel_values" in request:
                page = self.model.get_page_features(request.pop("pixel_values"))
            memory = self.model.encode(request["input_ids"], None, request["attention_mask"], page)
            prefix = {name: value for name, value in request.items() if name.startswith("decoder_")}
            candidates.append(self._generate(encoder_outputs=memory, **prefix, **kwargs))
            if locate:
                grid = self.model.config.stage_grids[-1]
                token_map = self._token_map(sheet.image.size, question, grid, **inputs["processor_kwargs"])
                token_map = on_page(token_map, sheet)
                maps.append([self._reading_map(memory, prefix, tokens, token_map) for tokens in candidates[-1][0]])
        patches, tokens = (math.prod(self.model.config.stage_grids[stage]) for stage in (0, -1))
        counts = {"patches": patches, "patches_kept": patches, "tokens": tokens, "tokens_kept": tokens}
        return {"candidates": candidates, "counts": counts, "maps": maps, "size": sheet.page_size}

    def _token_map(self, size: tuple[int, int], question: str, grid: tuple[int, int], **kwargs: Any) -> Tensor:
        """The token of a stage's `grid` under each part of a page of `size`, (rows, columns)."""
        # A processor may turn a page, pad it, or put the question above it. A green page shows where it ends up.
        pixels = self._requests(Image.new("RGB", size, "lime"), [question], **kwargs)[0]["pixel_values"][0]
        greenness = pixels[1] - pixels[0]
        rows, columns = ((greenness > greenness.max() / 2).any(axis).nonzero()[:, 0] for axis in (1, 0))
        height, width = greenness.shape
        tokens = (rows * grid[0] // height)[:, None] * grid[1] + columns * grid[1] // width
        is_turned = getattr(self.image_processor, "do_align_long_axis", False)
        return tokens.rot90() if is_turned and (size[0] - size[1]) * (width - height) < 0 else tokens

    def _reading_map(self, memory: Any, prefix: dict[str, Tensor], tokens: Tensor, token_map: Tensor) -> Tensor:
        """Where the decoder looked to write `tokens`, (new,), in the shape of `token_map`."""
        tokens, config = self._before_end(tokens), self.model.config
        start = prefix.get("decoder_input_ids", tokens.new_tensor([[config.decoder_start_token_id]]))
        ids = torch.cat([start, tokens[None, :-1]], dim=1)
        with recording_attention(self.model):
            layers = self.model(encoder_outputs=memory, decoder_input_ids=ids, output_attentions=True).cross_attentions
        # T5's visual tokens lie between the prompt and the task tokens.
        spare = memory.last_hidden_state.shape[1] - memory.visual_features.shape[1]
        first = max(spare - len(config.task_token_ids or ()), 0)
        return reading_map([layer[0, :, -len(tokens) :, first:] for layer in layers], token_map)

    def _decode(self, tokens: Tensor) -> list[str]:
        return self.processor.post_process_image_text_to_text(tokens)
