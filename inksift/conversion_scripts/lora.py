"""`inksift convert lora`: an adapter merged into its base model."""

from pathlib import Path

from transformers.utils import ADAPTER_CONFIG_NAME

from ..pipeline.factory import load_config, load_model, load_processor
from .checkpoint import Converted
from .source import Source

_SUMMARY = "A fine-tune of `{base}`, under that model's terms, with its LoRA adapter merged into the weights."


def convert(source: Source) -> Converted:
    from peft import PeftModel  # Slow to import, and no other converter needs it.

    base = source.read_json(ADAPTER_CONFIG_NAME)["base_model_name_or_path"]
    config = load_config(source.location)
    model = load_model(base, config, None, "auto")
    merged = PeftModel.from_pretrained(model, source.location).merge_and_unload(safe_merge=True)
    summary = _SUMMARY.format(base=Path(base).name if Path(base).is_absolute() else base)
    return Converted(merged, load_processor(source.location, config), summary)
