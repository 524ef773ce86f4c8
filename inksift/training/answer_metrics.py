"""Scoring generated answers during training."""

import itertools
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

from peft import PeftModel
from torch import Tensor

from ..answering.matching import anls
from ..pipeline.document_qa import InksiftPipeline
from .data import Example, as_example


class AnswerMetrics:
    """
    A `compute_metrics` that asks the pipeline each example's first question, and reports `anls` and `exact_match`.

    It does not use the logits, so also give `drop_logits` to the `Trainer`, which would otherwise gather them all.

    Args:
        model: The model that is being trained, or a `PeftModel` around it.
        processor: The model's processor.
        rows: The examples or dataset rows to score.
        **pipeline_kwargs: Arguments for each call of the pipeline, such as `max_new_tokens`.

    Example:

    ```python
    >>> from transformers import Trainer
    >>> from inksift.training import AnswerMetrics, read_examples

    >>> held_out = read_examples("pages/test.jsonl")
    >>> trainer = Trainer(
    ...     model,
    ...     arguments,
    ...     collator,
    ...     eval_dataset=held_out,
    ...     compute_metrics=AnswerMetrics(model, processor, held_out),
    ...     preprocess_logits_for_metrics=AnswerMetrics.drop_logits,
    ... )
    >>> print(trainer.evaluate()["eval_anls"])
    ```
    """

    def __init__(
        self, model: Any, processor: Any, rows: Iterable[Example | Mapping[str, Any]], **pipeline_kwargs: Any
    ) -> None:
        self.model = model.get_base_model() if isinstance(model, PeftModel) else model
        self.processor, self.pipeline_kwargs = processor, pipeline_kwargs
        self.examples = [as_example(row) for row in rows]

    def __call__(self, _: Any = None, compute_result: bool = True) -> dict[str, float]:
        """
        Answer the questions with the model's current weights, and return both metrics, from 0 to 1.

        With `batch_eval_metrics`, `Trainer` calls this for each batch and sets `compute_result` only for the last. The
        other calls return an empty dict.
        """
        if not compute_result:
            return {}
        qa = InksiftPipeline(self.model, processor=self.processor, device=self.model.device)
        predictions = []
        for is_conversation, run in itertools.groupby(self.examples, lambda example: example.is_conversation):
            requests = [{"image": example.image, "question": example.turns[0].question} for example in run]
            # As in training, a message is the whole prompt.
            kwargs = ({"instruction": ""} if is_conversation else {}) | self.pipeline_kwargs
            predictions += [best["answer"] for best, *_ in qa(requests, **kwargs)]
        pairs = list(zip(predictions, (example.turns[0].answers for example in self.examples), strict=True))
        exact_match = fmean(prediction in right for prediction, right in pairs)
        return {"anls": fmean(anls(*pair, docowl=False) for pair in pairs), "exact_match": exact_match}

    @staticmethod
    def drop_logits(logits: Any, labels: Tensor) -> Tensor:
        """Replace `logits` of shape (batch, length, vocabulary) with zeros of shape (batch,), which gather cheaply."""
        return labels.new_zeros(len(labels))
