"""Training an adapter with its base model as a second teacher, so that it forgets less."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ..modeling.compression.sequence import IGNORED_LABEL
from .trainer import ExampleTrainer


class DistillationTrainer(ExampleTrainer):
    """
    A trainer whose target for each answer token mixes the label with the base model's own prediction.

    The base model is the `PeftModel` with its adapter disabled, so it takes a second forward pass and no second copy
    of the weights. Evaluation reports the loss on the labels alone.

    Args:
        *args: The arguments of [`Trainer`].
        teacher_weight: The base model's share of the target, from 0 to 1.
        **kwargs: The keyword arguments of [`Trainer`].
    """

    def __init__(self, *args: Any, teacher_weight: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.teacher_weight = teacher_weight

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Run the base model on `inputs`, and return the adapter's cross-entropy against the mixed targets."""
        self.compute_loss_func = None
        if model.training:
            adapted = self.accelerator.unwrap_model(model)
            # The trainer takes the labels away, but the method `question` must still know what not to read.
            inputs = inputs | {"is_answer": inputs["labels"] != IGNORED_LABEL}
            with torch.no_grad(), adapted.disable_adapter():
                teacher, _ = _answer_logits(adapted(**inputs | {"labels": None}), inputs["labels"])
            self.compute_loss_func = functools.partial(self._mixed_loss, teacher.softmax(-1))
        return super().compute_loss(model, inputs, *args, **kwargs)

    def _mixed_loss(self, teacher: Tensor, outputs: Any, labels: Tensor, num_items_in_batch: Tensor | None) -> Tensor:
        """Return the loss of one batch, given the `teacher`'s probabilities, (answer tokens, vocabulary)."""
        logits, targets = _answer_logits(outputs, labels)
        on_labels, on_teacher = (cross_entropy(logits, each, reduction="sum") for each in (targets, teacher))
        return on_labels.lerp(on_teacher, self.teacher_weight) / (num_items_in_batch or len(targets))


def _answer_logits(outputs: Any, labels: Tensor) -> tuple[Tensor, Tensor]:
    """
    Select the logits that predict an answer, given the `labels`, (batch, length).

    Returns:
        The logits in float32, (answer tokens, vocabulary), and their labels, (answer tokens,).
    """
    is_answer = labels[:, 1:] != IGNORED_LABEL
    return outputs.logits[:, :-1][is_answer].float(), labels[:, 1:][is_answer]
