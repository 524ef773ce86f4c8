"""Configuration of VisFocus."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

from huggingface_hub.dataclasses import strict
from transformers import AutoConfig, PreTrainedConfig, T5Config

from .auto_import import AutoImportMixin
from .compression import CompressionConfig, CompressionLike, sift_or_none

SWIN_DEFAULTS: dict[str, Any] = {
    "image_size": [1536, 768],
    "depths": [2, 2, 18, 2],
    "window_size": 24,
    "drop_path_rate": 0.3,
}
_T5_SIZES: dict[str, dict[str, int]] = {
    "small": {},
    "base": {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12},
}
_LANGUAGE_MODELS = {"swinv2": "t5", "donut-swin": "mbart"}


@strict
class VisFocusConfig(AutoImportMixin, PreTrainedConfig):
    """
    The configuration of [`VisFocusForConditionalGeneration`].

    The defaults match VisFocus-S (https://huggingface.co/papers/2407.12594), and `from_size` gives either of the
    paper's sizes. A ViLMA (vision-language merging attention) layer lets the visual tokens attend to the prompt. It is
    part of the patch merging that ends a Swin stage, or follows the last stage, which has no merging.

    Args:
        vision_config: The vision encoder's `Swinv2Config` or `DonutSwinConfig`, or a dict. Its `image_size` is
            (height, width).
        text_config: The language model's `T5Config` or `MBartConfig`, or a dict. T5 goes with SwinV2, and mBART with
            Donut's Swin.
        prompt_config: The frozen prompt encoder's `T5Config`, or a dict. By default it has the shape of the language
            model's encoder if that is a T5.
        vilma_stages: The stages, counted from 1, that end in a ViLMA layer. By default all do, and `[]` gives the
            paper's baseline.
        vilma_alpha: The weight of ViLMA's output after SwinV2's last stage. In patch merging it is always one half.
        vilma_positions: Whether ViLMA adds learned position embeddings to its queries.
        freeze_merge_queries: Whether the query projections of the ViLMA layers in patch merging are frozen, as they
            are in the authors' code.
        prompt_in_encoder: Whether T5's encoder also reads the prompt. It does not in the learning-to-read stage.
        prompt_dropout: The share of training batches in which only ViLMA gets the prompt, and T5's encoder does not.
        projector_dropout: The dropout between the vision encoder and T5.
        task_token_ids: The tokens that follow the visual tokens in the input of T5's encoder.

    Example:

    ```python
    >>> from inksift import VisFocusConfig, VisFocusForConditionalGeneration

    >>> config = VisFocusConfig.from_size("base", vilma_stages=[3, 4])
    >>> model = VisFocusForConditionalGeneration(config)  # With random weights.
    ```
    """

    model_type = "visfocus"
    auto_import = ("AutoConfig", "VisFocusConfig")
    sub_configs: ClassVar[dict[str, type]] = {
        "vision_config": AutoConfig,
        "text_config": AutoConfig,
        "prompt_config": T5Config,
    }
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["cache", "vilma_attentions"]

    vision_config: Any = None
    text_config: Any = None
    prompt_config: Any = None
    vilma_stages: Sequence[int] | None = None
    vilma_alpha: float | int = 0.5
    vilma_positions: bool = True
    freeze_merge_queries: bool = True
    prompt_in_encoder: bool = True
    prompt_dropout: float | int = 0.0
    projector_dropout: float | int = 0.1
    task_token_ids: Sequence[int] = (32100, 1)
    is_encoder_decoder: bool = True
    decoder_start_token_id: int = 0
    pad_token_id: int = 0
    eos_token_id: int | list[int] | None = 1

    def __post_init__(self, **kwargs: Any) -> None:
        self.vision_config = _sub_config(self.vision_config, {"model_type": "swinv2", **SWIN_DEFAULTS})
        self.text_config = _sub_config(self.text_config, {"model_type": "t5"})
        vision, text = self.vision_config.model_type, self.text_config.model_type
        if _LANGUAGE_MODELS.get(vision) != text:
            raise ValueError(f"VisFocus joins swinv2 with t5, or donut-swin with mbart, not {vision} with {text}")
        like_text = self.text_config.to_dict() if text == "t5" and self.prompt_config is None else {}
        self.prompt_config = _sub_config(self.prompt_config, like_text | {"model_type": "t5"})

        stages = range(1, len(self.vision_config.depths) + 1)
        self.vilma_stages = sorted(set(stages if self.vilma_stages is None else self.vilma_stages))
        if not set(self.vilma_stages) <= set(stages):
            raise ValueError(f"vilma_stages is {self.vilma_stages}, but the stages are 1 to {len(stages)}")
        for name in ("vilma_alpha", "prompt_dropout", "projector_dropout"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1, got {getattr(self, name)}")
        self.check_image_size(self.image_size)
        self.resolve_compression(kwargs.pop("compression", None))
        super().__post_init__(**kwargs)

    @classmethod
    def from_size(cls, size: str, **kwargs: Any) -> "VisFocusConfig":
        """Build the config of the paper's `"small"` or `"base"` model. The two differ only in their T5."""
        if size not in _T5_SIZES:
            raise ValueError(f"size must be one of {', '.join(_T5_SIZES)}, got {size!r}")
        return cls(text_config=_T5_SIZES[size], **kwargs)

    @property
    def image_size(self) -> tuple[int, int]:
        """The (height, width) in pixels of the images that the model takes."""
        return _pair(self.vision_config.image_size)

    @property
    def stage_grids(self) -> list[tuple[int, int]]:
        """The (rows, columns) of tokens in each Swin stage. An odd side is padded before it is halved."""
        (height, width), (rows, columns) = self.image_size, _pair(self.vision_config.patch_size)
        stages = range(len(self.vision_config.depths))
        return [(-(-height // (rows << stage)), -(-width // (columns << stage))) for stage in stages]

    def get_text_config(self, decoder: bool | None = None, encoder: bool | None = None) -> PreTrainedConfig:
        """Return the language model's config. For T5's decoder, it is a copy whose `num_layers` is the decoder's."""
        config = super().get_text_config(decoder, encoder)
        if decoder and not encoder and config.model_type == "t5":
            # Caches are sized by `num_layers`, which counts T5's encoder.
            config = copy.copy(config)
            config.num_layers = config.num_decoder_layers
        return config

    def check_image_size(self, size: Sequence[int]) -> None:
        """
        Raise `ValueError` unless the vision encoder can take images of `size`, which is (height, width).

        SwinV2 needs sides that divide evenly into the tokens of its last stage: multiples of 32 by default.
        """
        vision = self.vision_config
        step = max(_pair(vision.patch_size)) << len(vision.depths) - 1 if vision.model_type == "swinv2" else 1
        if len(size) != 2 or any(side < 1 or side % step for side in size):
            raise ValueError(f"the image size must be a height and a width that are multiples of {step}, got {size}")

    def resolve_compression(self, setting: CompressionLike | None = None) -> CompressionConfig:
        """Parse `setting`, and raise `ValueError` unless it is `none` or `focus`, since VisFocus has no crops."""
        config = CompressionConfig.parse("none" if setting is None else setting)
        if config.reads_excerpts:
            return sift_or_none(config, "VisFocus")
        if config.sift:
            raise ValueError(
                "compression: VisFocus supports only none and focus; to sift, pass sift=True to its processor"
            )
        if config.is_active:
            raise ValueError(f"compression: VisFocus supports only none and focus, got {config.method}")
        return dataclasses.replace(config, print_size=None)


def _sub_config(given: Any, defaults: dict[str, Any]) -> PreTrainedConfig:
    if isinstance(given, PreTrainedConfig):
        return given
    # A saved config names its type, and leaves out whatever equals that type's own defaults.
    return AutoConfig.for_model(**given if given and "model_type" in given else defaults | (given or {}))


def _pair(size: int | Sequence[int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
