"""`inksift convert idefics3`: a stock SmolVLM or Idefics3 checkpoint to one that the Auto classes load as ours."""

from safetensors import SafetensorError

from ..configuration.idefics3 import TokenCorrIdefics3Config
from ..modeling.idefics3.model import TokenCorrIdefics3ForConditionalGeneration
from ..processing.idefics3 import TokenCorrIdefics3Processor
from .checkpoint import check_keys
from .source import Source

SUMMARY = "An Idefics3 model whose vision tower skips blank paper."


def convert(source: Source) -> tuple[TokenCorrIdefics3ForConditionalGeneration, TokenCorrIdefics3Processor]:
    source.read_config("idefics3", TokenCorrIdefics3Config.model_type)
    processor = TokenCorrIdefics3Processor.from_pretrained(source.location)
    try:
        model, report = TokenCorrIdefics3ForConditionalGeneration.from_pretrained(
            source.location, dtype="auto", output_loading_info=True
        )
    except (SafetensorError, RuntimeError) as error:
        source.read_weights()  # Names the file, if one is damaged.
        raise ValueError(f"{source.location}: the weights do not fit config.json: {error}") from error
    check_keys(source, report["missing_keys"], report["unexpected_keys"])
    return model, processor
