"""`inksift convert idefics3`: a stock SmolVLM or Idefics3 checkpoint to one that the Auto classes load as ours."""

from ..configuration.idefics3 import TokenCorrIdefics3Config
from ..modeling.idefics3.model import TokenCorrIdefics3ForConditionalGeneration
from ..processing.idefics3 import TokenCorrIdefics3Processor
from .checkpoint import Converted
from .source import Source
from .weights import load_stock

_SUMMARY = 'An Idefics3 model that reads sifted pages in 8 bits. `compression="none"` turns that off.'


def convert(source: Source) -> Converted:
    source.read_config("idefics3", TokenCorrIdefics3Config.model_type)
    processor = TokenCorrIdefics3Processor.from_pretrained(source.location)
    return Converted(load_stock(TokenCorrIdefics3ForConditionalGeneration, source), processor, _SUMMARY)
