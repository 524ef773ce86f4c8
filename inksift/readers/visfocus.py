"""The reader of VisFocus."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..processing.prompts import warn_of_unknown_characters
from ..processing.sheets import processor_arguments
from .generative import OWN_FEEDING, PROCESSOR_LOCK, GenerativeReader, attention_map, by_request, concatenated
from .reader import Cost, Reading, Request


class _Asked(NamedTuple):
    """One `question` of a `request`, and the model's `inputs`, with the page's features in place of its pixels."""

    request: Request
    question: str
    inputs: dict[str, Tensor]


class VisFocusReader(GenerativeReader):
    """The reader of VisFocus. A page's questions share the encoder blocks before the first ViLMA layer."""

    def read_batch(self, requests: Sequence[Request]) -> list[list[list[Reading]]]:
        """Compute each page's shared features, and answer in batches of questions whose inputs have the same shape."""
        if self.processor.decoder_prompt is not None:
            self._refuse(requests[0].options, OWN_FEEDING, "for a model that was made from Donut")
        asked = [each for request in requests for each in self._asked(request)]
        found: dict[int, list[Reading]] = {}
        for group in self._alike([each.inputs for each in asked], requests[0].options):
            found |= zip(group, self._read_alike([asked[at] for at in group]), strict=True)
        return by_request([found[at] for at in range(len(asked))], requests)

    def _asked(self, request: Request) -> Iterator[_Asked]:
        questions = request.options.prompts(request.questions)
        with PROCESSOR_LOCK:
            warn_of_unknown_characters(self.processor.tokenizer, questions, "the model sees <unk> in the question")
        kwargs = processor_arguments(self.processor, request.sheet, request.options.processor_kwargs)
        for question, inputs in zip(questions, self.encode(request.sheet.image, questions, **kwargs), strict=True):
            if "pixel_values" in inputs:
                page = self.model.get_page_features(inputs.pop("pixel_values"))
            yield _Asked(request, question, inputs | {"page_features": page})

    def _read_alike(self, batch: list[_Asked]) -> Iterator[list[Reading]]:
        inputs, grids = concatenated([each.inputs for each in batch]), self.model.config.stage_grids
        cost = Cost(math.prod(grids[0]), math.prod(grids[0]), math.prod(grids[-1]), math.prod(grids[-1]))
        memory = self.model.encode(inputs["input_ids"], None, inputs["attention_mask"], inputs["page_features"])
        prefixes = {name: value for name, value in inputs.items() if name.startswith("decoder_")}
        generated = self._generate(batch[0].request.options, [None] * len(batch), encoder_outputs=memory, **prefixes)
        for row, ((request, question, _), answers) in enumerate(zip(batch, generated, strict=True)):
            maps: list[np.ndarray | None] = [None] * len(answers)
            if request.options.locate:
                kwargs = processor_arguments(self.processor, request.sheet, request.options.processor_kwargs)
                places = self.token_map(request.sheet.image.size, question, grids[-1], **kwargs)
                own, prefix = type(memory)(**_row_of(memory, row)), _row_of(prefixes, row)
                maps = [self._attention(own, prefix, each.tokens, places) for each in answers]
            yield [Reading(text, p, at, 0, cost, cut) for (text, p, _, cut), at in zip(answers, maps, strict=True)]

    def encode(self, page: Image.Image, questions: Sequence[str], **processor_kwargs: Any) -> list[dict[str, Any]]:
        """
        Return the model's inputs for each question about a page.

        Args:
            page: The RGB image.
            questions: The questions, with any instruction.
            processor_kwargs: Passed to the processor.

        Returns:
            A dict of tensors for each question. Only the first has `pixel_values`, which serve them all, unless the
            processor draws the question on the page.
        """
        # Donut keeps a page's aspect ratio, and would scale a thin strip to zero pixels.
        thinnest = math.ceil(2 * max(page.size) / min(self.model.config.image_size))
        if min(page.size) < thinnest:
            page = ImageOps.pad(page, (max(page.width, thinnest), max(page.height, thinnest)), color="white")
        drawn = processor_kwargs.get("render_question", self.processor.render_question)
        with PROCESSOR_LOCK:
            encoded = [
                self.processor(page if drawn or not index else None, question, return_tensors="pt", **processor_kwargs)
                for index, question in enumerate(questions)
            ]
        return [self._on_device(inputs) for inputs in encoded]

    def token_map(self, size: tuple[int, int], question: str, grid: Sequence[int], **kwargs: Any) -> Tensor:
        """
        Map the places on an image to the tokens of one encoder stage.

        Args:
            size: The image's (width, height).
            question: The question, which shifts the image if it is drawn above it.
            grid: The stage's (rows, columns) of tokens.
            kwargs: Passed to the processor.

        Returns:
            The index of the token at each place, as a grid that covers the image: (rows, columns).
        """
        # A processor may turn a page, pad it, or put the question above it. A green page shows where it ends up.
        pixels = self.encode(Image.new("RGB", size, "lime"), [question], **kwargs)[0]["pixel_values"][0].cpu()
        greenness = pixels[1] - pixels[0]
        rows, columns = ((greenness > greenness.max() / 2).any(axis).nonzero()[:, 0] for axis in (1, 0))
        height, width = greenness.shape
        tokens = (rows * grid[0] // height)[:, None] * grid[1] + columns * grid[1] // width
        is_turned = getattr(self.processor.image_processor, "do_align_long_axis", False)
        return tokens.rot90() if is_turned and (size[0] - size[1]) * (width - height) < 0 else tokens

    def _attention(self, memory: Any, prefix: dict[str, Tensor], tokens: Tensor, token_map: Tensor) -> np.ndarray:
        """Return where the decoder attends when it writes `tokens`, (new,), in the shape of `token_map`."""
        config, original = self.model.config, self.model.language_model
        start = prefix.get("decoder_input_ids", tokens.new_tensor([[config.decoder_start_token_id]]))
        ids = torch.cat([start, tokens[None, :-1]], dim=1)
        # Only eager attention returns its weights. A copy that shares the parameters is switched to it, so that the
        # model itself is not changed.
        twin = copy.deepcopy(original, {id(weight): weight for weight in original.parameters()})
        twin.get_decoder().set_attn_implementation("eager")
        output, *_ = self.model.backbone.decode(
            twin, memory, ids, None, None, output_attentions=True, return_dict=True
        )
        # T5's visual tokens lie between the prompt and the task tokens.
        spare = memory.last_hidden_state.shape[1] - memory.visual_features.shape[1]
        first = max(spare - len(config.task_token_ids or ()), 0)
        return attention_map([layer[0, :, -len(tokens) :, first:] for layer in output.cross_attentions], token_map)

    def _decode(self, tokens: Tensor) -> list[str]:
        return self.processor.post_process_image_text_to_text(tokens)


def _row_of(batch: Mapping[str, Any], row: int) -> dict[str, Tensor]:
    return {name: value[row, None] for name, value in batch.items() if isinstance(value, Tensor)}
