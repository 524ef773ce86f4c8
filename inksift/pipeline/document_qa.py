"""The `document-question-answering` pipeline of inksift's models."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import GenerationConfig, Pipeline

from ..configuration.compression import CompressionLike
from ..processing.files import DOWNLOAD_TIMEOUT
from ..processing.page_numbers import PageNumbers
from ..processing.pages import PageSource, load_page
from .answers import Answers, best_answers, ranking_settings, weigh_pages
from .evidence import strongest_box
from .page_cache import DEFAULT_CAPACITY, PageCache
from .requests import by_document, checked, document_settings, pages_to_read

TASK = "document-question-answering"
# The stock pipeline's arguments for OCR and span extraction, which it also ignores for a generative model.
_EXTRACTIVE_ARGUMENTS = (
    "doc_stride",
    "lang",
    "max_answer_len",
    "max_question_len",
    "max_seq_len",
    "padding",
    "tesseract_config",
)


class InksiftPipeline(Pipeline):
    """
    Answers questions about a document with a generative model, and no OCR.

    ```python
    >>> qa = inksift.pipeline()
    >>> qa(image="invoice.pdf", question="What is the total?")
    [{'answer': '86.20', 'score': 0.93, 'page': 1, 'compression': {...}}]
    ```

    The three stages work on one page with all its questions, so that the page is encoded once. Each kind of model
    has a subclass. Decoder-only models also keep the last `cached_pages` pages from call to call.
    """

    _pipeline_calls_generate = True
    _non_generation_params = ("top_k",)
    _default_generation_config = GenerationConfig(max_new_tokens=64)

    def __init__(self, *args: Any, cached_pages: int = DEFAULT_CAPACITY, **kwargs: Any) -> None:
        self._page_cache = PageCache(cached_pages)
        super().__init__(*args, **kwargs)

    def __call__(self, image: Any = None, question: str | None = None, word_boxes: Any = None, **kwargs: Any) -> Any:
        """
        Takes `image` and `question`, a dict with those keys, or a list, generator or dataset of such dicts. A dict may
        have its own `pages`, `password` and `rotate`.

        Args:
            image: The path or the `http(s)` or `data:` URL of an image or a PDF, or a PIL image.
            question: The question, as plain text.
            word_boxes: Ignored, since the model reads pixels.
            pages: Those to read, counted from 1, as in `2`, `[1, 3]` or `"1-3,7,10-"`. By default all.
            password: That of a PDF.
            rotate: The degrees, a multiple of 90, by which to turn every page clockwise.
            compression: A name or a [`CompressionConfig`], in place of the model's setting.
            top_k: The most answers to return. A page gives several only with `num_beams`.
            min_score: Leaves out answers that score less. If none is left, the `answer` is empty.
            handle_impossible_answer: The same, at a `min_score` of 0.5 unless that is given.
            return_box: Adds the `box` where the model read each answer, in pixels of a page of `page_size`.
            batch_size: How many of a list's questions about one page a decoder-only model answers at once.
            timeout: The seconds to wait for a URL.
            processor_kwargs: Passed to the processor.
            kwargs: Passed to `generate`.

        Returns:
            For each question a list of answers, best first. Each has the `answer`, its probability as `score`, the
            `page`, and under `compression` how many patches and image tokens the page has and how many were kept.
        """
        if question is not None or isinstance(image, Mapping | str | os.PathLike | Image.Image | None):
            request = image if isinstance(image, Mapping) else {"image": image, "question": question}
            return super().__call__([checked(request)], **kwargs)[0]
        if isinstance(image, list | tuple):
            return super().__call__([checked(request) for request in image], **kwargs) if image else []
        if not isinstance(image, Iterable) and not hasattr(image, "__getitem__"):
            checked(image)
        return super().__call__((checked(request) for request in image), **kwargs)

    def _sanitize_parameters(
        self,
        compression: CompressionLike | None = None,
        top_k: int | None = None,
        timeout: float | None = None,
        processor_kwargs: dict[str, Any] | None = None,
        generate_kwargs: dict[str, Any] | None = None,
        pages: PageNumbers | None = None,
        password: str | None = None,
        rotate: int | None = None,
        min_score: float | None = None,
        handle_impossible_answer: bool | None = None,
        return_box: bool | None = None,
        **kwargs: Any,
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        preprocess = {"timeout": timeout, "processor_kwargs": processor_kwargs}
        preprocess |= document_settings({"pages": pages, "password": password, "rotate": rotate})
        forward = {name: value for name, value in kwargs.items() if name not in _EXTRACTIVE_ARGUMENTS}
        forward.pop("local_files_only", None)  # `transformers.pipeline` passes it on after loading.
        forward |= generate_kwargs or {}
        if compression is not None:
            forward["compression"] = self.model.config.resolve_compression(compression)
        if top_k is not None:
            if not isinstance(top_k, int) or top_k < 1:
                raise ValueError(f"top_k must be a whole number, 1 or more, got {top_k!r}")
            forward["top_k"] = top_k
        if return_box is not None:
            forward["locate"] = return_box
        preprocess = {name: value for name, value in preprocess.items() if value is not None}
        return preprocess, forward, ranking_settings(min_score, handle_impossible_answer)

    def get_iterator(
        self, inputs: Iterable[Mapping[str, Any]], num_workers: int, batch_size: int, *stage_params: dict[str, Any]
    ) -> Iterator[Answers]:
        preprocess, forward, postprocess = stage_params
        # A stream is not read ahead, since it may put its next page in the same file or PIL image.
        for requests in by_document(inputs) if isinstance(inputs, list) else ([request] for request in inputs):
            yield from self.run_single(requests, preprocess, forward, postprocess, batch_size)

    def run_single(
        self,
        requests: list[Mapping[str, Any]],
        preprocess_params: dict[str, Any],
        forward_params: dict[str, Any],
        postprocess_params: dict[str, Any],
        batch_size: int = 1,
    ) -> list[Answers]:
        """Asks the questions of `requests`, which share a document, of each of its pages."""
        settings = preprocess_params | document_settings(requests[0])
        processor_kwargs = settings.pop("processor_kwargs", None)
        questions = [request["question"] for request in requests]
        found: list[list[tuple[Answers, float]]] = [[] for _ in requests]
        for number, page, is_alone in pages_to_read(requests[0]["image"], **settings):
            inputs = self.preprocess((page, questions), processor_kwargs=processor_kwargs)
            outputs = self.forward(inputs | {"has_rivals": not is_alone, "batch_size": batch_size}, **forward_params)
            fits = outputs.get("fits") or [0.0] * len(questions)
            for pages, answers, fit in zip(found, self.postprocess(outputs, page=number), fits, strict=True):
                pages.append((answers, fit))
        top_k = forward_params.get("top_k", 1)
        results = [best_answers(weigh_pages(pages), top_k, **postprocess_params) for pages in found]
        if forward_params.get("locate"):
            for best, *_ in results:
                best |= {key: best.get(key) for key in ("box", "page_size")}
        return results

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
        """
        The inputs of `_forward`. That gives each question's `candidates` from `_generate`, the `counts`, the page's
        `size`, and with `locate` the candidates' `maps` from `reading_map`. If the page `has_rivals`, it may give
        the questions' `fits` for `weigh_pages`.
        """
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
        """Completes the prompts: the tokens, (answers, new), and their probabilities, (answers,)."""
        output = self.model.generate(**kwargs)
        log_probabilities = self.model.compute_transition_scores(
            output.sequences, output.logits, output.get("beam_indices"), normalize_logits=True
        )
        tokens = output.sequences[:, -log_probabilities.shape[1] :]
        # A row that ends early is padded, at whatever probability.
        is_end = self._is_end(tokens)
        return tokens, log_probabilities.where(is_end.cumsum(-1) == is_end, 0).sum(-1).exp()

    def _is_end(self, tokens: Tensor) -> Tensor:
        return torch.isin(
            tokens, torch.as_tensor(self.model.generation_config.eos_token_id or [], device=tokens.device)
        )

    def _before_end(self, tokens: Tensor) -> Tensor:
        """Generated `tokens`, (new,), without the end token and the padding after it, but at least one."""
        return tokens[: max(int((self._is_end(tokens).cumsum(0) == 0).sum()), 1)]

    def postprocess(self, outputs: dict[str, Any], page: int = 1) -> list[Answers]:
        results = []
        for question, (tokens, probabilities) in enumerate(outputs["candidates"]):
            texts, scores = self._decode(tokens), probabilities.tolist()
            best: dict[str, dict[str, Any]] = {}
            for index in sorted(range(len(texts)), key=lambda index: -scores[index]):
                answer = {"answer": texts[index], "score": scores[index], "page": page}
                if outputs["maps"]:
                    box = strongest_box(outputs["maps"][question][index], outputs["size"]) if texts[index] else None
                    answer |= {"box": box, "page_size": list(outputs["size"])}
                best.setdefault(texts[index], answer | {"compression": dict(outputs["counts"])})
            results.append(list(best.values()))
        return results

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        super().save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)
