"""What the readers of Transformers models share: the processor's sheets, and scored calls of `generate`."""

import copy
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache, LogitsProcessorList

from ..configuration.compression import CompressionConfig, CompressionLike, resolve_compression
from ..configuration.defaults import MAX_NEW_TOKENS, PRINT_SIZE
from ..modeling.compression.relevance import pointed_attention
from ..modeling.pretrained import generation_setting
from ..processing.families import family_of
from ..processing.sheets import sheet_for
from ..sifting.layout import Crops
from ..sifting.sheet import Sheet
from ..sifting.sift import sift_page
from .page_cache import PageCache, model_state
from .patterns import PatternProcessor
from .reader import Reader, ReadingOptions

# A tokenizer stores a call's settings in itself while it runs, and several pipelines may share one.
PROCESSOR_LOCK = threading.Lock()
# These feed a prompt to the decoder in their own way, which changes the answer where ours has a start of its own.
OWN_FEEDING = ("assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens", "prefill_chunk_size")
_GLANCE_PIXELS = 448 * 448
# Each text needs its own copy of a page's cache.
_SCORED_AT_ONCE = 4


class Generated(NamedTuple):
    """An answer, and its `tokens`, (new,)."""

    text: str
    probability: float
    tokens: Tensor
    truncated: bool


class GenerativeReader(Reader):
    def __init__(self, model: Any, processor: Any, cache: PageCache) -> None:
        self.model, self.processor, self.cache = model, processor, cache

    @property
    def device(self) -> torch.device:
        # Offloaded weights are on no device. Their hooks move the inputs themselves.
        return torch.device("cpu") if self.model.device.type == "meta" else self.model.device

    def resolve_compression(self, setting: CompressionLike | None) -> CompressionConfig:
        return resolve_compression(self.model.config, setting)

    def sheet(self, page: Image.Image, options: ReadingOptions) -> Sheet:
        sizing = family_of(self.model.config).sizing

        def draw() -> Sheet:
            return sheet_for(self.processor, page, options.compression, options.processor_kwargs, sizing)

        settings = options.compression, options.processor_kwargs, self.processor.image_processor
        return self.cache.sheets.get(page, settings, draw) if options.compression.sift else draw()

    def state(self) -> object:
        return self.processor.image_processor, self.processor.chat_template, model_state(self.model)

    def _smallest_sheet(self, page: Image.Image) -> Sheet:
        """`page` on the cheapest picture of at least `_GLANCE_PIXELS` that the model takes, or on its largest."""
        images = self.processor.image_processor
        crops = family_of(self.model.config).sizing(lambda name: getattr(images, name, None), (1024, 1024))
        needed = min(_GLANCE_PIXELS, crops.most_pixels) / math.prod(crops.size)
        grid = min(
            (each for each in crops.grids if math.prod(each) >= needed), key=lambda each: (max(each), sum(each))
        )
        return sift_page(page, PRINT_SIZE, Crops(crops.size, (grid,)))

    def _log_probabilities(self, cache: Cache, texts: Sequence[list[int]]) -> list[list[float]]:
        """Those of all tokens but the first of each text, where it follows the one prompt in `cache`."""
        found = []
        for batch in (texts[start : start + _SCORED_AT_ONCE] for start in range(0, len(texts), _SCORED_AT_ONCE)):
            # Padding on the right is never looked at. One more token keeps the shortest text from being no input.
            ids = pad_sequence([torch.tensor([*each, 0]) for each in batch], batch_first=True).to(self.device)
            (own := copy.deepcopy(cache)).batch_repeat_interleave(len(batch))
            logits = self.model(input_ids=ids[:, : max(ids.shape[1] - 2, 1)], cache=own).logits
            for row, targets, text in zip(logits, ids[:, 1:].to(logits.device), batch, strict=True):
                count = max(len(text) - 1, 0)
                found.append(row[:count].float().log_softmax(-1).gather(-1, targets[:count, None])[:, 0].tolist())
        return found

    def _token_ids(self, questions: Sequence[str]) -> list[list[int]]:
        with PROCESSOR_LOCK:
            encode = self.processor.tokenizer.encode
            return [encode(each, add_special_tokens=False, split_special_tokens=True) for each in questions]

    def _decode(self, tokens: Tensor) -> list[str]:
        """The answers in generated tokens, (answers, new)."""
        return [text.strip() for text in self.processor.batch_decode(tokens, skip_special_tokens=True)]

    def _on_device(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {name: each.to(self.device) if isinstance(each, Tensor) else each for name, each in inputs.items()}

    def _setting(self, name: str, options: ReadingOptions) -> Any:
        kwargs = options.generate_kwargs
        return generation_setting(name, kwargs, kwargs.get("generation_config"), self.model.generation_config)

    def _sequences(self, options: ReadingOptions) -> int:
        """How many answers are generated for a prompt."""
        kwargs = options.generate_kwargs
        asked = generation_setting("num_return_sequences", kwargs, kwargs.get("generation_config")) or 1
        return max(asked, min(options.top_k, self._setting("num_beams", options) or 1))

    def _refuse(self, options: ReadingOptions, names: tuple[str, ...], reason: str) -> None:
        for name in names:
            # The dynamic cache is the one that is used anyway.
            if self._setting(name, options) not in (None, False, "dynamic"):
                raise ValueError(f"{name} is not supported by the pipeline, {reason}")

    def _generate(
        self, options: ReadingOptions, questions: Sequence[str] = ("",), **inputs: Any
    ) -> list[list[Generated]]:
        """For each prompt in `inputs`, which asks one of `questions`, its different answers."""
        needed: dict[str, Any] = {"output_logits": True, "return_dict_in_generate": True, "use_cache": True}
        needed["num_return_sequences"] = count = self._sequences(options)
        most_new, most = self._setting("max_new_tokens", options), self._setting("max_length", options)
        if most_new is None and most is None:
            needed["max_new_tokens"] = most_new = MAX_NEW_TOKENS
        if (config := copy.deepcopy(options.generate_kwargs.get("generation_config"))) is not None:
            config.update(**needed)
            needed = {"generation_config": config}
        if self._setting("stop_strings", options):
            needed["tokenizer"] = options.generate_kwargs.get("tokenizer") or self.processor.tokenizer
        ends = torch.tensor(self._setting("eos_token_id", options) or [], dtype=torch.long).flatten()
        if any(patterns := [options.patterns.get(question) for question in questions]):
            held = PatternProcessor(self.processor.tokenizer, ends.tolist(), patterns)
            needed["logits_processor"] = LogitsProcessorList(
                [*options.generate_kwargs.get("logits_processor", ()), held]
            )
        output = self.model.generate(**inputs, **{**options.generate_kwargs, **needed})
        log_probabilities = self.model.compute_transition_scores(
            output.sequences, output.logits, output.get("beam_indices"), normalize_logits=True
        )
        tokens = output.sequences[:, -log_probabilities.shape[1] :]
        is_end = torch.isin(tokens, ends.to(tokens.device))
        is_at_limit = tokens.shape[1] >= most_new if most_new else output.sequences.shape[1] >= most
        # A row that ends early is padded, at whatever probability.
        counted = is_end.cumsum(-1) == is_end
        # A pattern may end an answer that the model would have gone on with, which makes it no less right.
        counted &= ~(is_end & is_end.new_tensor([bool(each) for each in patterns]).repeat_interleave(count)[:, None])
        probabilities = log_probabilities.where(counted, 0).sum(-1).exp().tolist()
        lengths = (is_end.cumsum(-1) == 0).sum(-1).clamp(min=1).tolist()
        with PROCESSOR_LOCK:
            texts = self._decode(tokens)
        answers: list[dict[str, Generated]] = [{} for _ in questions]
        for row in sorted(range(len(texts)), key=lambda row: -probabilities[row]):
            truncated = is_at_limit and not is_end[row].any()
            found = Generated(texts[row], probabilities[row], tokens[row, : lengths[row]], truncated)
            answers[row // count].setdefault(found.text, found)
        return [list(each.values()) for each in answers]


def attention_map(layers: list[Tensor], token_map: Tensor) -> np.ndarray:
    """
    How much each part of a sheet was read, from 0 to 1, in the shape of `token_map`, (rows, columns).

    Each of `layers` is the attention from the positions that wrote the answer, (heads, answer, tokens).
    """
    heat = pointed_attention(layers)[token_map.cpu()].where(token_map.cpu() >= 0, 0)
    return (heat / heat.max().clamp(min=torch.finfo(heat.dtype).tiny)).numpy()
