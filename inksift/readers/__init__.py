"""A sheet and questions to readings: one reader for each kind of model."""

from typing import Any

from .chat import ChatReader, Idefics3Reader
from .generative import GenerativeReader
from .page_cache import PageCache
from .peers import DonutReader, Pix2StructReader
from .visfocus import VisFocusReader

# By `model_type`. Any other model is a host of compression with a chat template.
_READERS: dict[str, type[GenerativeReader]] = {
    "tokencorr_idefics3": Idefics3Reader,
    "visfocus": VisFocusReader,
    "vision-encoder-decoder": DonutReader,
    "pix2struct": Pix2StructReader,
}


def reader_for(model: Any, processor: Any, cache: PageCache) -> GenerativeReader:
    return _READERS.get(model.config.model_type, ChatReader)(model, processor, cache)
