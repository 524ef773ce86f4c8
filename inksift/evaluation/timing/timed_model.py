"""Timing the phases of an answer. Each model runs in its own process, so that its memory is measured separately."""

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
    """
    The measurements of one answer.

    Args:
        answer: The text of the answer.
        seconds: The total time.
        phases: The seconds in each of `PHASES`. It is empty for a server or an external runtime.
        cache_size: The bytes in the prompt's key-value cache, or 0 if that was not measured.
        peak_memory: The peak memory in bytes, if it is known.
    """

    answer: str
    seconds: float
    phases: tuple[float, ...] = ()
    cache_size: int = 0
    peak_memory: int | None = None


class TimedModel:
    """
    A model with hooks that record when each of `PHASES` starts.

    Args:
        name: A folder or Hub id.
        variant: The settings of inksift's pipeline, or `None` to run the stock classes as their model card shows.
        device: The device to run on.
        dtype: The dtype of the weights.
    """

    def __init__(self, name: str, variant: Variant | None, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self._starts: dict[str, float] = {}
        self._cache_size = 0
        self._answer: Callable[..., str]
        if variant is None:
            model, self._answer = _stock(name, device, dtype)
        else:
            # Turn the page cache off, so that every run is timed as a page's first question.
            qa = pipeline(name, device=device, dtype=dtype, cached_pages=0, **variant.call_arguments)
            model, self._answer = qa.model, lambda *args, **kwargs: qa(*args, **kwargs)[0]["answer"]
        model.get_output_embeddings().register_forward_hook(self._after_logits)
        # Prefilling a page for a shared cache also computes logits, which do not mark the start of decoding.
        self._unused_logits = variant is not None and isinstance(qa.reader, CachedReader) and qa.reader.shares_cache
        if variant is not None and is_stock_family(model.config):
            # Such a model compresses nothing, and its connector counts as vision.
            model.get_encoder("image").register_forward_pre_hook(lambda *_: self._start("vision"))
            model.get_decoder().register_forward_pre_hook(lambda *_: self._start("compress"))
            model.get_decoder().register_forward_pre_hook(lambda *_: self._start("prefill"))
            return
        # inksift's model embeds the text before it encodes the crops, and the stock model does so afterwards.
        for module in (model.get_input_embeddings(), model.model.vision_model):
            module.register_forward_pre_hook(lambda *_: self._start("vision"))
        # This hook fires once for each crop, and the vision phase ends with the last.
        model.model.vision_model.post_layernorm.register_forward_hook(lambda *_: self._start("compress", again=True))
        model.model.connector.register_forward_pre_hook(lambda *_: self._start("prefill"))
        model.model.text_model.register_forward_hook(self._measure_cache)

    def _start(self, phase: str, again: bool = False) -> None:
        # Ignore restarts once decoding has begun: they come from the blank page that confidence is measured against.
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
        """Answer `question` about `image` in at most `max_new_tokens` tokens, and return the time of each phase."""
        self._starts.clear()
        self._start("prepare")
        answer = self._answer(image, question, max_new_tokens=max_new_tokens)
        # A blank page never reaches the model, so some phases may not have started.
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
    """
    Load the model that `time_answer` will use in this process.

    Args:
        name: A folder or Hub id, or the name of a model on the server.
        variant: The settings of inksift's pipeline, or `None` for the stock classes.
        device: The device of a local model.
        dtype: The dtype of a local model.
        server: The pipeline's arguments for a model behind a server. It is empty for a local model.
    """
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
    """Time one answer to `question` about `image`, with the model that `load` last loaded in this process."""
    return _in_this_process[-1](image, question, max_new_tokens)
