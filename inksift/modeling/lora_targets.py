"""The layers that LoRA adapts by default. Importing this module makes them known to PEFT."""

from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING

# By `model_type`: every linear layer of the language model but its head.
LORA_TARGETS = {
    "tokencorr_docowl": r"model\.text_model\..*_proj",
    "tokencorr_idefics3": r"model\.text_model\..*_proj",
    "visfocus": r"language_model\..*\.(q|k|v|o|wi|wi_\d|wo|\w+_proj|fc\d)",
}

TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.update(LORA_TARGETS)
