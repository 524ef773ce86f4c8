"""Scoring real answers while training."""

from collections.abc import Iterable, Mapping
from typing import Any

from peft import PeftModel
from torch import Tensor

from ..evaluation.metrics import score
from ..pipeline.document_qa import TASK
from ..pipeline.registration import MODELS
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

    def __call__(self, _: Any = None) -> dict[str, float]:
        pipeline_class = MODELS[type(self.model.config)][2]
        qa = pipeline_class(model=self.model, processor=self.processor, task=TASK, device=self.model.device)
        requests = [{"image": example.image, "question": example.turns[0].question} for example in self.examples]
        predictions = [best["answer"] for best, *_ in qa(requests, **self.pipeline_kwargs)]
        answers = [example.turns[0].answers for example in self.examples]
        matches = [prediction in right for prediction, right in zip(predictions, answers, strict=True)]
        return {"anls": score("anls", predictions, answers), "exact_match": sum(matches) / len(matches)}

    @staticmethod
    def drop_logits(logits: Any, labels: Tensor) -> Tensor:
        """Leaves `Trainer` one number for each row to gather, in place of (batch, length, vocabulary)."""
        return labels.new_zeros(len(labels))
