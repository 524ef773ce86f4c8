"""The stock `Trainer`, for examples that become tensors only in the collator."""

from collections.abc import Callable
from typing import Any

from transformers import Trainer

from .data import Example


class ExampleTrainer(Trainer):
    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[Any], Any]:
        # The stock loop looks at the step limit only after a step, and so would take one more in a finished run.
        if self.state.global_step >= self.state.max_steps:
            self.control.should_training_stop = True
            return [], None
        return super().get_batch_samples(*args, **kwargs)

    def prediction_step(self, model: Any, inputs: Any, prediction_loss_only: bool, ignore_keys: Any = None) -> Any:
        # The metrics ask the model themselves, so of its outputs, which differ by family, only the loss is gathered.
        loss, *_ = super().prediction_step(model, inputs, True, ignore_keys)
        rows = None if prediction_loss_only else loss.new_zeros(len(inputs["labels"]))
        return loss, rows, rows


def with_lengths(examples: list[Example], collator: Callable[..., Any], key: str) -> list[dict[str, Any]]:
    """Rows for the samplers that group by length, which measure a row's `key`."""
    return [{"example": each, key: range(collator([each])["labels"].shape[1])} for each in examples]


def collate_measured(collator: Callable[..., Any], rows: list[dict[str, Any]]) -> Any:
    return collator([row["example"] for row in rows])
