"""What the readers of Transformers models share: the processor's sheets, and scored calls of `generate`."""

import copy
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..configuration.compression import CompressionConfig, CompressionLike
from ..configuration.defaults import MAX_NEW_TOKENS
from ..modeling.compression.relevance import pointed_attention
from ..modeling.pretrained import generation_setting
from ..processing.sheets import sheet_for
from ..sifting.sheet import Sheet
from .page_cache import PageCache
from .reader import Reader, ReadingOptions

# A tokenizer stores a call's settings in itself while it runs, and several pipelines may share one.
PROCESSOR_LOCK = threading.Lock()


class GenerativeReader(Reader):
    def __init__(self, model: Any, processor: Any, cache: PageCache) -> None:
        self.model, self.processor, self.cache = model, processor, cache

    @property
    def device(self) -> torch.device:
        # Offloaded weights are on no device. Their hooks move the inputs themselves.
        return torch.device("cpu") if self.model.device.type == "meta" else self.model.device

    def resolve_compression(self, setting: CompressionLike | None) -> CompressionConfig:
        return self.model.config.resolve_compression(setting)

    def sheet(self, page: Image.Image, options: ReadingOptions) -> Sheet:
        def draw() -> Sheet:
            return sheet_for(self.processor, page, options.compression, options.processor_kwargs)

        settings = options.compression, options.processor_kwargs, self.processor.image_processor
        return self.cache.sheets.get(page, settings, draw) if options.compression.sift else draw()

    def _decode(self, tokens: Tensor) -> list[str]:
        """The answers in generated tokens, (answers, new)."""
        return [text.strip() for text in self.processor.batch_decode(tokens, skip_special_tokens=True)]

    def _on_device(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {name: each.to(self.device) if isinstance(each, Tensor) else each for name, each in inputs.items()}

    def _setting(self, name: str, options: ReadingOptions) -> Any:
        kwargs = options.generate_kwargs
        return generation_setting(name, kwargs, kwargs.get("generation_config"), self.model.generation_config)

    def _generate(
        self, options: ReadingOptions, prompts: int = 1, **inputs: Any
    ) -> list[list[tuple[str, float, Tensor]]]:
        """For each of the `prompts` in `inputs`, its different answers: the text, its probability and its tokens."""
        needed: dict[str, Any] = {"output_logits": True, "return_dict_in_generate": True, "use_cache": True}
        needed["num_return_sequences"] = count = min(options.top_k, self._setting("num_beams", options) or 1)
        if self._setting("max_new_tokens", options) is None and self._setting("max_length", options) is None:
            needed["max_new_tokens"] = MAX_NEW_TOKENS
        if (config := copy.deepcopy(options.generate_kwargs.get("generation_config"))) is not None:
            config.update(**needed)
            needed = {"generation_config": config}
        output = self.model.generate(**inputs, **{**options.generate_kwargs, **needed})
        log_probabilities = self.model.compute_transition_scores(
            output.sequences, output.logits, output.get("beam_indices"), normalize_logits=True
        )
        tokens = output.sequences[:, -log_probabilities.shape[1] :]
        is_end = torch.isin(tokens, tokens.new_tensor(self.model.generation_config.eos_token_id or []))
        # A row that ends early is padded, at whatever probability.
        probabilities = log_probabilities.where(is_end.cumsum(-1) == is_end, 0).sum(-1).exp().tolist()
        lengths = (is_end.cumsum(-1) == 0).sum(-1).clamp(min=1).tolist()
        with PROCESSOR_LOCK:
            texts = self._decode(tokens)
        answers: list[dict[str, tuple[str, float, Tensor]]] = [{} for _ in range(prompts)]
        for row in sorted(range(len(texts)), key=lambda row: -probabilities[row]):
            answers[row // count].setdefault(texts[row], (texts[row], probabilities[row], tokens[row, : lengths[row]]))
        return [list(each.values()) for each in answers]


def attention_map(layers: list[Tensor], token_map: Tensor) -> np.ndarray:
    """
    How much each part of a sheet was read, from 0 to 1, in the shape of `token_map`, (rows, columns).

    Each of `layers` is the attention from the positions that wrote the answer, (heads, answer, tokens).
    """
    heat = pointed_attention(layers)[token_map.cpu()].where(token_map.cpu() >= 0, 0)
    return (heat / heat.max().clamp(min=torch.finfo(heat.dtype).tiny)).numpy()
