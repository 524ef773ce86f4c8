"""The stock `Trainer`, for examples that become tensors only in the collator."""

from collections.abc import Callable
from typing import Any

from transformers import Trainer

from .data import Example


class ExampleTrainer(Trainer):
    """A `Trainer` that takes no extra step when a finished run is resumed, and gathers no logits in evaluation."""

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[Any], Any]:
        """Fetch the next batches, or stop training if the run has already reached `max_steps`."""
        # The stock loop checks the step limit only after a step, and so would take one more in a finished run.
        if self.state.global_step >= self.state.max_steps:
            self.control.should_training_stop = True
            return [], None
        return super().get_batch_samples(*args, **kwargs)

    def prediction_step(self, model: Any, inputs: Any, prediction_loss_only: bool, ignore_keys: Any = None) -> Any:
        """Compute only the loss. Zeros of shape (batch,) replace logits and labels, so `compute_metrics` runs."""
        # `AnswerMetrics` generates its own answers, so it needs none of the outputs, which differ by model family.
        loss, *_ = super().prediction_step(model, inputs, True, ignore_keys)
        rows = None if prediction_loss_only else loss.new_zeros(len(inputs["labels"]))
        return loss, rows, rows


def with_lengths(examples: list[Example], collator: Callable[..., Any], key: str) -> list[dict[str, Any]]:
    """
    Wrap examples in rows that the samplers which group by length can measure.

    Args:
        examples: The examples to wrap.
        collator: The collator, which is run on each example to count the tokens of its labels.
        key: The column whose `len` the sampler reads.

    Returns:
        For each example, a row with the `example` and a placeholder of its length under `key`.
    """
    return [{"example": each, key: range(collator([each])["labels"].shape[1])} for each in examples]


def collate_measured(collator: Callable[..., Any], rows: list[dict[str, Any]]) -> Any:
    """Unwrap the `rows` that `with_lengths` made, and batch their examples with `collator`."""
    return collator([row["example"] for row in rows])
