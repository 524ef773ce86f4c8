"""Configuration of mPLUG-DocOwl 1.5 with compression."""

from collections.abc import Mapping
from typing import Any, ClassVar

from huggingface_hub.dataclasses import strict
from transformers import CLIPVisionConfig, LlamaConfig, PreTrainedConfig

from .auto_import import AutoImportMixin
from .compression import CompressionHostConfigMixin

VISION_DEFAULTS = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "image_size": 448,
    "patch_size": 14,
    "layer_norm_eps": 1e-6,
}


@strict
class TokenCorrDocOwlConfig(AutoImportMixin, CompressionHostConfigMixin, PreTrainedConfig):
    """
    The configuration of [`TokenCorrDocOwlForConditionalGeneration`]. The defaults match the released 8B models.

    Args:
        vision_config: The vision encoder's `CLIPVisionConfig`, or a dict of its fields.
        text_config: The decoder's `LlamaConfig`, or a dict of its fields.
        cell_width: How many patches, side by side, the H-Reducer turns into one token.
        image_token_id: The id that stands for an image token in a prompt.
        compression: The compression for calls that do not pass one, as a [`CompressionConfig`] or a string.
        answer_instruction: The text that the pipeline appends to each question.

    Example:

    ```python
    >>> from inksift import TokenCorrDocOwlConfig

    >>> config = TokenCorrDocOwlConfig(compression="tokencorr,keep_ratio=0.5")
    >>> print(config.compression.keep_ratio, config.image_seq_length)  # 0.5 257
    ```
    """

    model_type = "tokencorr_docowl"
    auto_import = ("AutoConfig", "TokenCorrDocOwlConfig")
    sub_configs: ClassVar[dict[str, type]] = {"vision_config": CLIPVisionConfig, "text_config": LlamaConfig}
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["cache", "compression", "image_outputs"]
    compression_defaults: ClassVar[Mapping[str, Any]] = {
        "drop_blank_cells": True,
        "similarity_threshold": 0.7,
        "similarity_limit": 50,
        "low_layer": 8,
        "unit": "patch",
    }

    vision_config: Any = None
    text_config: Any = None
    cell_width: int = 4
    image_token_id: int = 258
    tie_word_embeddings: bool = False
    compression: Any = "tokencorr"
    answer_instruction: str = ""

    def __post_init__(self, **kwargs: Any) -> None:
        if not isinstance(self.vision_config, PreTrainedConfig):
            self.vision_config = CLIPVisionConfig(**VISION_DEFAULTS | (self.vision_config or {}))
        if not isinstance(self.text_config, PreTrainedConfig):
            self.text_config = LlamaConfig(**self.text_config or {})
        if self.cell_width < 1 or self.patches_per_side % self.cell_width:
            raise ValueError(f"cell_width is {self.cell_width}, which does not divide {self.patches_per_side} patches")
        super().__post_init__(**kwargs)

    @property
    def patches_per_side(self) -> int:
        """The number of patches along each side of a crop."""
        return self.vision_config.image_size // self.vision_config.patch_size

    @property
    def image_seq_length(self) -> int:
        """The number of image tokens in an uncompressed crop: one for each cell, and one that ends the crop."""
        return self.patches_per_side**2 // self.cell_width + 1
