"""The reader of VisFocus."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from PIL import Image, ImageOps
from torch import Tensor

from ..processing.prompts import warn_of_unknown_characters
from ..processing.sheets import processor_arguments
from .generative import PROCESSOR_LOCK, GenerativeReader, by_request, concatenated
from .reader import Cost, Reading, Request


class _Asked(NamedTuple):
    """The model's `inputs` for one question of a `request`, with the page's features in place of its pixels."""

    request: Request
    inputs: dict[str, Tensor]


class VisFocusReader(GenerativeReader):
    """The reader of VisFocus. A page's questions share the encoder blocks before the first ViLMA layer."""

    is_ocr_free = True

    def read_batch(self, requests: Sequence[Request]) -> list[list[list[Reading]]]:
        """Compute each page's shared features, and answer in batches of questions whose inputs have the same shape."""
        self._refuse(requests[0].options, ("assistant_model",), "which shares a page's features; call generate()")
        if self.processor.decoder_prompt is not None:
            self._refuse(requests[0].options, ("prefill_chunk_size",), "for a model that was made from Donut")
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
        for inputs in self.encode(request.sheet.image, questions, **kwargs):
            if "pixel_values" in inputs:
                page = self.model.get_page_features(inputs.pop("pixel_values"))
            yield _Asked(request, inputs | {"page_features": page})

    def _read_alike(self, batch: list[_Asked]) -> Iterator[list[Reading]]:
        inputs, grids = concatenated([each.inputs for each in batch]), self.model.config.stage_grids
        cost = Cost(math.prod(grids[0]), math.prod(grids[0]), math.prod(grids[-1]), math.prod(grids[-1]))
        memory = self.model.encode(inputs["input_ids"], None, inputs["attention_mask"], inputs["page_features"])
        prefixes = {name: value for name, value in inputs.items() if name.startswith("decoder_")}
        generated = self._generate(batch[0].request.options, [None] * len(batch), encoder_outputs=memory, **prefixes)
        for answers in generated:
            yield [Reading(text, p, cost=cost, truncated=cut) for text, p, cut in answers]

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

    def token_map(self, size: tuple[int, int], question: str, grid: Sequence[int]) -> Tensor:
        """
        Map the places on an image to the tokens of one encoder stage.

        Args:
            size: The image's (width, height).
            question: The question, which shifts the image if it is drawn above it.
            grid: The stage's (rows, columns) of tokens.

        Returns:
            The index of the token at each place, as a grid that covers the image: (rows, columns).
        """
        # A processor may turn a page, pad it, or put the question above it. A green page shows where it ends up.
        pixels = self.encode(Image.new("RGB", size, "lime"), [question])[0]["pixel_values"][0].cpu()
        greenness = pixels[1] - pixels[0]
        rows, columns = ((greenness > greenness.max() / 2).any(axis).nonzero()[:, 0] for axis in (1, 0))
        height, width = greenness.shape
        tokens = (rows * grid[0] // height)[:, None] * grid[1] + columns * grid[1] // width
        is_turned = getattr(self.processor.image_processor, "do_align_long_axis", False)
        return tokens.rot90() if is_turned and (size[0] - size[1]) * (width - height) < 0 else tokens

    def _decode(self, tokens: Tensor) -> list[str]:
        return self.processor.post_process_image_text_to_text(tokens)
