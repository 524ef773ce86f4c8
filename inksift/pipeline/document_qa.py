"""The `document-question-answering` pipeline of inksift's models."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from PIL import Image
from torch import Tensor
from transformers import GenerationConfig, Pipeline

from ..configuration.compression import CompressionLike
from ..processing.pages import DOWNLOAD_TIMEOUT, PageSource, load_page
from ..processing.prompts import check_question

TASK = "document-question-answering"
# The stock pipeline's arguments for OCR and span extraction, which it also ignores for a generative model.
_EXTRACTIVE_ARGUMENTS = (
    "doc_stride",
    "handle_impossible_answer",
    "lang",
    "max_answer_len",
    "max_question_len",
    "max_seq_len",
    "padding",
    "tesseract_config",
)

Answers = list[dict[str, Any]]


class InksiftPipeline(Pipeline):
    """
    Answers questions about a page with a generative model, and no OCR.

    ```python
    >>> qa = inksift.pipeline()
    >>> qa(image="invoice.png", question="What is the total?")
    [{'answer': '86.20', 'score': 0.93, 'page': 1, 'compression': {...}}]
    ```

    The three stages work on one page with all its questions, so that the page is encoded once. Each kind of model
    has a subclass.
    """

    _pipeline_calls_generate = True
    _non_generation_params = ("top_k",)
    _default_generation_config = GenerationConfig(max_new_tokens=64)

    def __call__(self, image: Any = None, question: str | None = None, word_boxes: Any = None, **kwargs: Any) -> Any:
        """
        Takes `image` and `question`, a dict with those keys, or a list, generator or dataset of such dicts.

        Args:
            image: A path, an `http(s)` or `data:` URL or a PIL image.
            question: The question, as plain text.
            word_boxes: Ignored, since the model reads pixels.
            compression: A name or a [`CompressionConfig`], in place of the model's setting.
            top_k: The most answers to return. There are several only with `num_beams`.
            timeout: The seconds to wait for a URL.
            processor_kwargs: Passed to the processor.
            kwargs: Passed to `generate`.

        Returns:
            For each question a list of answers, best first. Each has the `answer`, its probability as `score`, the
            `page`, and under `compression` how many patches and image tokens the page has and how many were kept.
        """
        if question is not None or isinstance(image, Mapping | str | os.PathLike | Image.Image | None):
            request = image if isinstance(image, Mapping) else {"image": image, "question": question}
            return super().__call__([_checked(request)], **kwargs)[0]
        if isinstance(image, list | tuple):
            return super().__call__([_checked(request) for request in image], **kwargs) if image else []
        if not isinstance(image, Iterable) and not hasattr(image, "__getitem__"):
            _checked(image)
        return super().__call__((_checked(request) for request in image), **kwargs)

    def _sanitize_parameters(
        self,
        compression: CompressionLike | None = None,
        top_k: int | None = None,
        timeout: float | None = None,
        processor_kwargs: dict[str, Any] | None = None,
        generate_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        preprocess = {"timeout": timeout, "processor_kwargs": processor_kwargs}
        forward = {name: value for name, value in kwargs.items() if name not in _EXTRACTIVE_ARGUMENTS}
        forward.pop("local_files_only", None)  # `transformers.pipeline` passes it on after loading.
        forward |= generate_kwargs or {}
        if compression is not None:
            forward["compression"] = self.model.config.resolve_compression(compression)
        if top_k is not None:
            if not isinstance(top_k, int) or top_k < 1:
                raise ValueError(f"top_k must be a whole number, 1 or more, got {top_k!r}")
            forward["top_k"] = top_k
        return {name: value for name, value in preprocess.items() if value is not None}, forward, {}

    def get_iterator(
        self, inputs: Iterable[Mapping[str, Any]], num_workers: int, batch_size: int, *stage_params: dict[str, Any]
    ) -> Iterator[Answers]:
        groups: Iterable[list[Mapping[str, Any]]]
        if isinstance(inputs, list):
            groups = (list(group) for _, group in itertools.groupby(inputs, lambda item: _identity(item["image"])))
        else:
            # A stream is not read ahead, since it may put its next page in the same file or PIL image.
            groups = ([request] for request in inputs)
        for requests in groups:
            page = requests[0]["image"], [request["question"] for request in requests]
            yield from self.run_single(page, *stage_params)

    def preprocess(
        self,
        page: tuple[PageSource, list[str]],
        timeout: float = DOWNLOAD_TIMEOUT,
        processor_kwargs: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        source, questions = page
        page_image = load_page(source, timeout)
        return self._encode(page_image, [question.strip() for question in questions], **processor_kwargs or {})

    def _encode(self, page: Image.Image, questions: list[str], **processor_kwargs: Any) -> dict[str, Any]:
        """The inputs of `_forward`, which gives each question's `candidates` from `_generate`, and the `counts`."""
        raise NotImplementedError

    def _decode(self, tokens: Tensor) -> list[str]:
        """The answers in generated tokens, (answers, new)."""
        raise NotImplementedError

    def _generation_arguments(self, top_k: int = 1, **kwargs: Any) -> tuple[dict[str, Any], int]:
        """The arguments for `_generate`, and the number of beams."""
        beams = self._get_set_generation_params(self._prepare_generate_kwargs(kwargs)).get("num_beams") or 1
        needed = {"output_logits": True, "return_dict_in_generate": True, "use_cache": True}
        return self._prepare_generate_kwargs(kwargs, num_return_sequences=min(top_k, beams), **needed), beams

    def _generate(self, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """Completes one prompt: the tokens, (answers, new), and their probabilities, (answers,)."""
        output = self.model.generate(**kwargs)
        log_probabilities = self.model.compute_transition_scores(
            output.sequences, output.logits, output.get("beam_indices"), normalize_logits=True
        )
        return output.sequences[:, -log_probabilities.shape[1] :], log_probabilities.sum(-1).exp()

    def postprocess(self, outputs: dict[str, Any]) -> list[Answers]:
        results = []
        for tokens, probabilities in outputs["candidates"]:
            texts = self._decode(tokens)
            best: dict[str, float] = {}
            for probability, text in sorted(zip(probabilities.tolist(), texts, strict=True), reverse=True):
                best.setdefault(text, probability)
            results.append(
                [
                    {"answer": answer, "score": score, "page": 1, "compression": dict(outputs["counts"])}
                    for answer, score in best.items()
                ]
            )
        return results

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        super().save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)


def _checked(request: Any) -> Mapping[str, Any]:
    if not isinstance(request, Mapping) or request.get("image") is None or request.get("question") is None:
        raise ValueError('give an image and a question, or dicts with the keys "image" and "question"')
    check_question(request["question"])
    return request


def _identity(image: Any) -> object:
    # Comparing PIL images would decode them before their size has been checked.
    return os.fspath(image) if isinstance(image, str | os.PathLike) else id(image)
