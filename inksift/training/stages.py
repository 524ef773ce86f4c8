"""Taking a VisFocus model from one stage of training to the next."""

import copy
from collections.abc import Sequence

from transformers import T5EncoderModel

from ..configuration.visfocus import VisFocusConfig
from ..modeling.visfocus.model import VisFocusForConditionalGeneration
from .data import check_stage

PAPER_PROMPT_DROPOUT = 0.5


def start_stage(
    model: VisFocusForConditionalGeneration,
    stage: str,
    *,
    vilma_stages: Sequence[int] | None = None,
    prompt_dropout: float | None = None,
    prompt_encoder: str | None = None,
) -> VisFocusForConditionalGeneration:
    """
    Prepare a VisFocus model for a stage of training, adding or dropping ViLMA layers as the stage needs.

    Args:
        model: The result of the previous stage, or of a converter.
        stage: `ltr` drops any ViLMA layers, `lmpm` adds them to a model with none, and `qa` keeps them as they are.
        vilma_stages: The Swin stages that get ViLMA layers, in place of that rule.
        prompt_dropout: The share of batches in which only the ViLMA layers get the prompt. By default it is 0.5 in
            `lmpm`, and otherwise 0.
        prompt_encoder: The T5 that becomes the frozen prompt encoder of a model without one. By default it is a copy
            of the language model's encoder.

    Returns:
        `model` itself with its config updated, or a new model with its weights if the ViLMA layers change.

    Example:

    ```python
    >>> from inksift import VisFocusForConditionalGeneration
    >>> from inksift.training import start_stage

    >>> model = VisFocusForConditionalGeneration.from_pretrained("out/ltr")
    >>> model = start_stage(model, "lmpm")
    ```
    """
    check_stage(stage)
    old = model.config
    if stage != "qa" and old.text_config.model_type != "t5":
        raise ValueError(f"a model made from Donut reads already, and has only the stage qa, not {stage}")
    if stage == "ltr" and vilma_stages:
        raise ValueError("the stage ltr has no prompt, and so no ViLMA layers")
    if vilma_stages is None:
        vilma_stages = {"ltr": [], "lmpm": old.vilma_stages or None, "qa": old.vilma_stages}[stage]
    if prompt_dropout is None:
        prompt_dropout = PAPER_PROMPT_DROPOUT if stage == "lmpm" else 0.0
    changes = {"prompt_dropout": prompt_dropout}
    if old.text_config.model_type == "t5":
        changes["prompt_in_encoder"] = stage != "ltr"
    config = VisFocusConfig(**old.to_dict() | changes | {"vilma_stages": vilma_stages})
    if config.vilma_stages == old.vilma_stages:
        old.update(changes)
        return model
    if old.text_config.model_type != "t5":
        raise ValueError("a model made from Donut keeps the ViLMA layers that it was given")

    weights = model.state_dict()
    if config.vilma_stages and model.prompt_encoder is None:
        t5 = model.language_model if prompt_encoder is None else T5EncoderModel.from_pretrained(prompt_encoder)
        config.prompt_config = copy.deepcopy(t5.config)
        weights |= t5.encoder.state_dict(prefix="prompt_encoder.encoder.")
    staged = VisFocusForConditionalGeneration(config).to(model.device, model.dtype)
    staged.load_state_dict(weights, strict=False)
    staged.generation_config = copy.deepcopy(model.generation_config)
    return staged
