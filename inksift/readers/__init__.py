"""Readers, which run a model on a sheet and its questions. There is one for each kind of model."""

from typing import Any

from ..configuration.compression import CompressionHostConfigMixin
from .baselines import DonutReader, Pix2StructReader
from .chat import ChatReader, Idefics3Reader
from .generative import GenerativeReader
from .page_cache import PageCache
from .stock import StockReader
from .visfocus import VisFocusReader

# By `model_type`. Other models get a `ChatReader` if they support token compression, and a `StockReader` if not.
_READERS: dict[str, type[GenerativeReader]] = {
    "tokencorr_idefics3": Idefics3Reader,
    "visfocus": VisFocusReader,
    "vision-encoder-decoder": DonutReader,
    "pix2struct": Pix2StructReader,
}


def reader_for(model: Any, processor: Any, cache: PageCache) -> GenerativeReader:
    """Return the reader that suits `model`, which will use `processor` and keep its pages in `cache`."""
    return _READERS.get(
        model.config.model_type, ChatReader if isinstance(model.config, CompressionHostConfigMixin) else StockReader
    )(model, processor, cache)
