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
    The configuration of [`TokenCorrIdefics3ForConditionalGeneration`]: an [`Idefics3Config`] with two more fields.

    Args:
        compression: The compression for calls that do not pass one, as a [`CompressionConfig`] or a string.
        answer_instruction: The text that the pipeline appends to each question to get a short answer.

    Example:

    ```python
    >>> from inksift import TokenCorrIdefics3Config

    >>> config = TokenCorrIdefics3Config.from_pretrained("HuggingFaceTB/SmolVLM-500M-Instruct", compression="fast")
    >>> print(config.compression.method)  # fast
    ```
    """

    model_type = "tokencorr_idefics3"
    auto_import = ("AutoConfig", "TokenCorrIdefics3Config")
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["cache", "compression", "image_outputs"]
    # Calibrated on SmolVLM-500M-Instruct: see docs/tokencorr.md.
    compression_defaults: ClassVar[Mapping[str, Any]] = {
        "drop_blank_cells": True,
        "similarity_threshold": 0.65,
        "similarity_limit": 50,
        "low_layer": 3,
        "unit": "cell",
    }
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "focus": {"int8": True, "drop_blank_cells": False},
        "sift": {"int8": True},
        "fast": {"sift": True, "int8": True, "drop_blank_cells": False},
    }

    compression: Any = "focus"
    answer_instruction: str = BRIEF_ANSWER

    @classmethod
    def get_config_dict(cls, *args: Any, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Read a saved config, and give one of stock Idefics3 or SmolVLM this class's `model_type`."""
        config_dict, kwargs = super().get_config_dict(*args, **kwargs)
        # A stock checkpoint needs no conversion, so it should load without a warning about its model type.
        if config_dict.get("model_type") in STOCK_TYPES:
            config_dict["model_type"] = cls.model_type
            config_dict.get("vision_config", {}).pop("model_type", None)
        return config_dict, kwargs

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """Build the config from a dict, upgrading compression settings that were saved in an older format."""
        if isinstance(saved := config_dict.get("compression"), dict):
            config_dict = config_dict | {"compression": _migrate_scaling(saved)}
        return super().from_dict(config_dict, **kwargs)


def _migrate_scaling(saved: dict[str, Any]) -> dict[str, Any]:
    """
    Upgrade compression settings in the older format, which is recognised by its lack of `global_view`.

    That format could scale a page without sifting it, and its `print_size` was then the height of a line. Such
    settings become sifting to the equivalent print size.
    """
    method, line_height = saved.get("method"), saved.get("print_size")
    was_sifted = saved.get("sift") or (method == "fast" and saved.get("sift", False) is None)
    if "global_view" in saved or was_sifted or not (method == "fast" or line_height):
        return saved
    if line_height == 0:
        return saved | {"sift": False}
    # A line that is 14 pixels high has print that is 9 pixels high.
    return saved | {"sift": True, "print_size": line_height and round(line_height * 9 / 14)}
