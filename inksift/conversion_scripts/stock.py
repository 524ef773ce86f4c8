"""`inksift convert idefics3` and `lora`: save a checkpoint that inksift can already load as a standalone one."""

from pathlib import Path

from transformers.utils import ADAPTER_CONFIG_NAME

from ..configuration.idefics3 import STOCK_TYPES, TokenCorrIdefics3Config
from ..modeling.idefics3 import TokenCorrIdefics3ForConditionalGeneration
from ..modeling.loading import load_config, load_model, load_processor
from ..modeling.pretrained import HubOptions
from ..processing.idefics3 import TokenCorrIdefics3Processor
from .checkpoint import Converted
from .source import Source
from .weights import load_stock


def convert_idefics3(source: Source) -> Converted:
    """Load the Idefics3 or SmolVLM checkpoint `source` into inksift's classes. The weights do not change."""
    source.read_config(*STOCK_TYPES, TokenCorrIdefics3Config.model_type)
    processor = TokenCorrIdefics3Processor.from_pretrained(source.location)
    summary = 'An Idefics3 model that reads excerpts and sifted pages in 8 bits. `compression="none"` turns that off.'
    return Converted(load_stock(TokenCorrIdefics3ForConditionalGeneration, source), processor, summary)


def merge_adapter(source: Source) -> Converted:
    """Load the LoRA adapter `source` onto the base model that it names, and merge it into the weights."""
    from peft import PeftModel  # Slow to import, and no other converter needs it.

    base = (adapter := source.read_json(ADAPTER_CONFIG_NAME))["base_model_name_or_path"]
    config = load_config(source.location)
    model = load_model(base, config, None, "auto", HubOptions(adapter.get("revision")))
    merged = PeftModel.from_pretrained(model, source.location).merge_and_unload(safe_merge=True)
    name = Path(base).name if Path(base).is_absolute() else base
    summary = f"A fine-tune of `{name}`, under that model's terms, with its LoRA adapter merged into the weights."
    return Converted(merged, load_processor(source.location, config), summary)
