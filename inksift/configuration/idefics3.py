"""Configuration of SmolVLM, SmolVLM2 and other Idefics3 models with compression."""

from collections.abc import Mapping
from typing import Any, ClassVar

from huggingface_hub.dataclasses import strict
from transformers import Idefics3Config

from .auto_import import AutoImportMixin
from .compression import CompressionHostConfigMixin
from .defaults import BRIEF_ANSWER

# SmolVLM2 has a type of its own, but the same layers under the same names.
STOCK_TYPES = ("idefics3", "smolvlm")


@strict
class TokenCorrIdefics3Config(AutoImportMixin, CompressionHostConfigMixin, Idefics3Config):
    """
    [`Idefics3Config`], plus:

    Args:
        compression (`CompressionConfig` or `str`, defaults to `"sift"`):
            The compression used by calls that name none.
        answer_instruction (`str`):
            What the pipeline appends to a question to get a short answer.
    """

    model_type = "tokencorr_idefics3"
    auto_import = ("AutoConfig", "TokenCorrIdefics3Config")
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["cache", "compression"]
    # Calibrated on SmolVLM-500M-Instruct: see docs/compression.md.
    compression_defaults: ClassVar[Mapping[str, Any]] = {
        "drop_blank_cells": True,
        "similarity_threshold": 0.65,
        "similarity_limit": 50,
        "low_layer": 3,
        "unit": "cell",
    }
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "sift": {"int8": True},
        "fast": {"sift": True, "int8": True, "drop_blank_cells": False},
    }
    fitted_print_size = 14

    compression: Any = "sift"
    answer_instruction: str = BRIEF_ANSWER

    @classmethod
    def get_config_dict(cls, *args: Any, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        config_dict, kwargs = super().get_config_dict(*args, **kwargs)
        # A stock checkpoint is ours as it stands, so it loads without the warning about another model type.
        if config_dict.get("model_type") in STOCK_TYPES:
            config_dict["model_type"] = cls.model_type
            config_dict.get("vision_config", {}).pop("model_type", None)
        return config_dict, kwargs

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        # A `fast` that was saved with no word of sifting is the recipe without it.
        if isinstance(saved := config_dict.get("compression"), dict) and saved.get("method") == "fast":
            config_dict = config_dict | {"compression": {"sift": False} | saved}
        return super().from_dict(config_dict, **kwargs)
