"""Scoring real answers while training."""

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

    The logits go unused, so also pass `preprocess_logits_for_metrics=AnswerMetrics.drop_logits`.
    """

    def __init__(
        self, model: Any, processor: Any, rows: Iterable[Example | Mapping[str, Any]], **pipeline_kwargs: Any
    ) -> None:
        self.model = model.get_base_model() if isinstance(model, PeftModel) else model
        self.processor, self.pipeline_kwargs = processor, pipeline_kwargs
        self.examples = [as_example(row) for row in rows]

    def __call__(self, _: Any = None, compute_result: bool = True) -> dict[str, float]:
        """With `batch_eval_metrics`, `Trainer` calls this for each batch, and wants a result only from the last."""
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
        """Leaves `Trainer` one number for each row to gather, in place of (batch, length, vocabulary)."""
        return labels.new_zeros(len(labels))
