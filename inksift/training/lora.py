"""LoRA on a model's language part."""

import os
import re
from pathlib import Path
from typing import Any

from peft import LoraConfig, PeftModel
from torch import nn

from ..modeling.loading import is_stock_family, save_adapter_config
from ..modeling.lora_targets import LORA_TARGETS
from ..modeling.visfocus.model import VisFocusForConditionalGeneration


class AdapterModel(PeftModel):
    """A `PeftModel` that saves the model's config too, so that it loads with the compression it was trained for."""

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save the adapter in `save_directory` and, in the main process, the base model's config beside it."""
        super().save_pretrained(os.fspath(save_directory), *args, **kwargs)
        if kwargs.get("is_main_process", True):
            save_adapter_config(self.get_base_model().config, os.fspath(save_directory))


def add_lora(
    model: Any, rank: int = 16, alpha: float | None = None, dropout: float = 0.05, vision: bool = False
) -> PeftModel:
    """
    Freeze a model, and put LoRA on every linear layer of its language model but the head.

    In DocOwl that includes both modality branches. In VisFocus the ViLMA layers and the projector are also trained, in
    full.

    Args:
        model: A model that was loaded from a folder or the Hub, which the adapter will name as its base.
        rank: LoRA's rank.
        alpha: LoRA's scale, by default twice the rank.
        dropout: The dropout before each LoRA layer.
        vision: Whether SmolVLM's vision encoder and connector are adapted too.

    Returns:
        A `PeftModel` that saves the model's compression beside the adapter.

    Example:

    ```python
    >>> from inksift import TokenCorrIdefics3ForConditionalGeneration
    >>> from inksift.training import add_lora

    >>> model = TokenCorrIdefics3ForConditionalGeneration.from_pretrained("HuggingFaceTB/SmolVLM-500M-Instruct")
    >>> model = add_lora(model, rank=8)
    >>> model.print_trainable_parameters()
    ```
    """
    if not model.name_or_path:
        raise ValueError("an adapter needs a saved base model: save this one and load it again, or train it whole")
    targets, whole = LORA_TARGETS.get(model.config.model_type), None
    if is_stock_family(model.config):
        decoder = next(name for name, module in model.named_modules() if module is model.get_decoder())
        layers = {
            name.rpartition(".")[2]
            for name, each in model.get_decoder().named_modules()
            if isinstance(each, nn.Linear)
        }
        targets = rf"{re.escape(decoder)}\..*\.({'|'.join(sorted(layers))})"
    if vision:
        targets = "all-linear"
    if isinstance(model, VisFocusForConditionalGeneration):
        whole = [f"vision_model.vilma.{stage}" for stage in model.config.vilma_stages or ()]
        whole += ["projector"] * any(True for _ in model.projector.parameters())
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank if alpha is None else alpha,
        lora_dropout=dropout,
        target_modules=targets,
        modules_to_save=whole,
    )
    # A relative path would tie the adapter to the working directory.
    base = Path(model.name_or_path)
    config.base_model_name_or_path = str(base.resolve()) if base.is_dir() else model.name_or_path
    return AdapterModel(model, config)
