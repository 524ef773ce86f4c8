"""A model whose phases are timed. Each lives in a process of its own, so that its memory can be told apart."""

import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from ...documents.document import load_page
from ...documents.sources import PageSource
from ...modeling.loading import is_stock_family
from ...pipeline import pipeline
from ...readers.cached import CachedReader
from ...readers.page_cache import cache_bytes
from ..variants import Variant
from .stock_model import StockModel

PHASES = ("prepare", "vision", "compress", "prefill", "decode")


@dataclass(frozen=True)
class Timing:
    """An `answer`, its `seconds` in all and in each of `PHASES`, and in bytes the prompt's cache and the memory."""

    answer: str
    seconds: float
    phases: tuple[float, ...] = ()
    cache_size: int = 0
    peak_memory: int | None = None


class TimedModel:
    """Answers with a `variant` of our pipeline or, given `None`, with the stock classes as their model card shows."""

    def __init__(self, name: str, variant: Variant | None, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self._starts: dict[str, float] = {}
        self._cache_size = 0
        self._answer: Callable[..., str]
        if variant is None:
            model, self._answer = _stock(name, device, dtype)
        else:
            # Every turn has to be the page's first question.
            qa = pipeline(name, device=device, dtype=dtype, cached_pages=0, **variant.call_arguments)
            model, self._answer = qa.model, lambda *args, **kwargs: qa(*args, **kwargs)[0]["answer"]
        model.get_output_embeddings().register_forward_hook(self._after_logits)
        # Ours makes logits at the end of the page too, and no token of them.
        self._unused_logits = variant is not None and isinstance(qa.reader, CachedReader) and qa.reader.shares_cache
        if variant is not None and is_stock_family(model.config):
            # Such a model compresses nothing, and its connector counts as vision.
            model.get_encoder("image").register_forward_pre_hook(lambda *_: self._start("vision"))
            model.get_decoder().register_forward_pre_hook(lambda *_: self._start("compress"))
            model.get_decoder().register_forward_pre_hook(lambda *_: self._start("prefill"))
            return
        # Ours embeds the text before it looks at the crops, and the stock model after.
        for module in (model.get_input_embeddings(), model.model.vision_model):
            module.register_forward_pre_hook(lambda *_: self._start("vision"))
        # The vision encoder ends once for each crop, and the last time counts.
        model.model.vision_model.post_layernorm.register_forward_hook(lambda *_: self._start("compress", again=True))
        model.model.connector.register_forward_pre_hook(lambda *_: self._start("prefill"))
        model.model.text_model.register_forward_hook(self._measure_cache)

    def _start(self, phase: str, again: bool = False) -> None:
        # The blank page that confidence is judged against is read after the answer has started.
        if (again and "decode" not in self._starts) or phase not in self._starts:
            if self.device.type != "cpu":
                torch.accelerator.synchronize(self.device)
            self._starts[phase] = time.perf_counter()

    def _after_logits(self, *_: object) -> None:
        if "page" in self._starts or not self._unused_logits:
            self._start("decode")
        self._start("page")

    def _measure_cache(self, module: torch.nn.Module, inputs: Any, output: Any) -> None:
        if "decode" not in self._starts:
            self._cache_size = cache_bytes(output.cache)

    def time(self, image: PageSource, question: str, max_new_tokens: int) -> Timing:
        self._starts.clear()
        self._start("prepare")
        answer = self._answer(image, question, max_new_tokens=max_new_tokens)
        # A blank page ends before the model starts.
        for phase in (*PHASES, "end"):
            self._start(phase)
        seconds = tuple(self._starts[end] - self._starts[start] for start, end in itertools.pairwise((*PHASES, "end")))
        peak_memory = None if self.device.type == "cpu" else torch.accelerator.max_memory_allocated(self.device)
        return Timing(answer, sum(seconds), seconds, self._cache_size, peak_memory)


def _stock(name: str, device: torch.device, dtype: torch.dtype) -> tuple[Any, Callable[..., str]]:
    stock = StockModel(name, device, dtype)

    def answer(image: PageSource, question: str, max_new_tokens: int) -> str:
        return stock.answer(stock.encode([load_page(image)], question), max_new_tokens)[0]

    return stock.model, answer


_in_this_process: list[Callable[[PageSource, str, int], Timing]] = []


def load(
    name: str, variant: Variant | None, device: torch.device, dtype: torch.dtype, server: Mapping[str, Any]
) -> None:
    transformers.logging.disable_progress_bar()
    if not server or variant is None:
        _in_this_process.append(TimedModel(name, variant, device, dtype).time)
        return
    qa = pipeline(name, **server, **variant.call_arguments)

    def time_server(image: PageSource, question: str, max_new_tokens: int) -> Timing:
        start = time.perf_counter()
        return Timing(qa(image, question, max_new_tokens=max_new_tokens)[0]["answer"], time.perf_counter() - start)

    _in_this_process.append(time_server)


def time_answer(image: PageSource, question: str, max_new_tokens: int) -> Timing:
    return _in_this_process[-1](image, question, max_new_tokens)
