"""The Transformers pipeline around `answering`: it turns arguments into a `Query`, and answers into dicts."""

import dataclasses
import functools
import inspect
import itertools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, TypeVar

import torch
from transformers import GenerationConfig, Pipeline

from ..answering.answer import Query, answer
from ..answering.progress import ProgressTracker
from ..answering.ranking import SearchOptions
from ..answering.selection import Answer
from ..concurrency import as_finished, in_order
from ..configuration.compression import CompressionHostConfigMixin
from ..configuration.defaults import BATCH_SIZE, CACHED_PAGES, CPU_BATCH_SIZE, TASK, UNSURE_BELOW
from ..documents.document import DocumentOptions
from ..documents.questions import check_question
from ..documents.sources import PageOf, is_single_source, snapshot
from ..documents.workers import Workers, default_workers
from ..extraction.extract import Extractor
from ..extraction.locales import parse_locale
from ..extraction.record import Extraction, file_result
from ..extraction.schema import Schema, SchemaLike, load_schema
from ..modeling.decoder_attention import use_own_attention
from ..modeling.loading import check_downscale, save_adapter_config
from ..modeling.pretrained import generation_setting
from ..processing.sheets import enlarges_pages
from ..readers import reader_for
from ..readers.engine import Engine
from ..readers.page_cache import PageCache
from ..readers.reader import Reader, ReadingOptions
from ..transformers_internals import has_adapter

RequestDict = Mapping[str, Any]
Item = TypeVar("Item")
Result = TypeVar("Result")

_PER_REQUEST = ("pages", "password", "rotate", "word_boxes")
_FOR_READING = ("compression", "top_k", "return_box", "batch_size", "instruction", "processor_kwargs")
_FOR_THE_SEARCH = ("max_pages", "reranker")
_FOR_ANSWERS = ("top_k", "min_score", "min_confidence", "handle_impossible_answer", "return_box")
_OURS: tuple[str, ...] = (
    *_PER_REQUEST,
    *_FOR_READING,
    *_FOR_THE_SEARCH,
    "timeout",
    "min_score",
    "min_confidence",
    "progress",
)
_OURS += ("downscale", "generate_kwargs", "num_workers", "ocr")
# The stock pipeline's arguments for OCR and span extraction, which it also ignores for a generative model, and one
# that `transformers.pipeline` passes on after loading.
_IGNORED = "doc_stride lang max_question_len max_seq_len padding tesseract_config local_files_only"
_OF_THE_BASE_CLASS = {*inspect.signature(Pipeline).parameters, "args_parser", "dtype", "torch_dtype"}
_STARTING = threading.Lock()


class InksiftPipeline(Pipeline):
    """
    Answers questions about a document with a generative model. Several threads may call it at once.

    Build one with `inksift.pipeline`.

    Args:
        model: A loaded model, or a [`Reader`].
        cached_pages: How many pages are kept between calls, or 0 for none.
        task: The task's name in Transformers.
        kwargs: The arguments of `transformers.Pipeline`, such as `processor`, and defaults for every call.

    Example:

    ```python
    >>> qa = inksift.pipeline()
    >>> qa(image="invoice.pdf", question="What is the total?")
    [{'answer': '$86.20', 'score': ..., 'page': 1, 'confidence': ..., 'pages_read': [1], 'compression': {...}}]
    ```
    """

    def __init__(self, model: Any, *, cached_pages: int = CACHED_PAGES, task: str = TASK, **kwargs: Any) -> None:
        self._page_cache = PageCache(cached_pages)
        self._defaults: dict[str, Any] = {}
        self._engines: dict[tuple[int, ...], Engine] = {}
        super().__init__(model, task=task, **{name: kwargs.pop(name) for name in _OF_THE_BASE_CLASS & kwargs.keys()})
        kwargs.pop("assistant_model", None)  # Only a call's own is used.
        self._defaults = self._sanitize_parameters(**kwargs)[0]
        if not isinstance(model, Reader) and isinstance(model.config, CompressionHostConfigMixin):
            use_own_attention(model)

    @property
    def engine(self) -> Engine:
        """
        The engine that runs the model, which is created on first use.

        It is replaced after a fork, which does not copy threads, and when the model or the processor is replaced.
        """
        key = os.getpid(), id(self.model), id(self.processor)
        with _STARTING:
            if key not in self._engines:
                # Questions extend a page's cache in place, so no two engines may share one.
                self._page_cache = PageCache(self._page_cache.pages.capacity)
                reader = self.model
                if not isinstance(reader, Reader):
                    reader = reader_for(self.model, self.processor, self._page_cache)
                self._engines = {key: Engine(reader)}
            return self._engines[key]

    @property
    def reader(self) -> Reader:
        """The reader that the engine runs."""
        return self.engine.reader

    @property
    def generation_config(self) -> GenerationConfig:
        """The model's settings for `generate`. The pipeline's defaults and a call's arguments take precedence."""
        return self.model.generation_config

    @generation_config.setter
    def generation_config(self, config: GenerationConfig) -> None:
        """Replace the model's settings for `generate` with `config`."""
        self.model.generation_config = config

    def __call__(self, image: Any = None, question: str | None = None, word_boxes: Any = None, **kwargs: Any) -> Any:
        """
        Answer one or more questions about one or more documents.

        Pass `image` and `question`, a dict with those keys, or a list, generator or dataset of such dicts. A dict may
        have its own `pages`, `password`, `rotate` and `word_boxes`. Many documents are read at once, and results keep
        their order. A generator is read ahead only with `batch_size` or `num_workers`, since it may be waiting for an
        answer.

        Args:
            image: An image or a PDF, as a path, a URL, base64, bytes or an open file; a PIL image, an array or a
                tensor; or a list of pages in any of these forms. A list is one document, so `image=[a, b]` with two
                questions asks both about both pages. To pair them up, pass
                `[{"image": a, "question": q1}, {"image": b, "question": q2}]`.
            question: The question, as plain text, or a list of questions about the same document.
            word_boxes: The words of a single page, each with its box from 0 to 1000, as in the stock pipeline. They
                take the place of its text layer and of the recogniser.
            ocr: Whether the text recogniser may read a scan's words, for excerpts, boxes and the ranking of pages. By
                default it does, but not for DocOwl and VisFocus without `focus`, nor for excerpts on an accelerator.
            pages: The pages to choose among, counted from 1, as in `2`, `[1, 3]` or `"1-3,7,10-"`. By default all.
            password: The password of an encrypted PDF.
            rotate: The degrees, a multiple of 90, by which to turn every page clockwise. The default, `"auto"`, turns
                each page upright.
            max_pages: The most pages to read for a question, likeliest first, or `"all"`. The default is 3.
            reranker: The folder or Hub id of the cross-encoder that ranks pages with text. `""` turns it off.
            progress: Is called before each page with a step, which has `stage`, `done`, `total` and `page`. If it
                returns `False`, the call raises `concurrent.futures.CancelledError`.
            compression: A method's name or a [`CompressionConfig`], in place of the model's setting.
            instruction: The text to append to each question, in place of the model's own. `""` appends nothing.
            downscale: Scales each page's longest edge to this many pixels, with no compression unless one is named.
            top_k: The most answers to return. A page gives several only with `num_beams`.
            min_score: Leaves out answers that score less. If none is left, the `answer` is empty.
            min_confidence: Leaves out answers with a lower `confidence`, in the same way.
            handle_impossible_answer: Sets `min_confidence` to 0.25, unless it or `min_score` is given.
            return_box: Adds the `box` where each answer is printed, if it is, in pixels of a page of `page_size`.
            batch_size: The most pages that the model reads at once. By default as many as suit its device.
            num_workers: The most processes that prepare pages for a call on several documents, or 0 for none.
            timeout: The seconds to wait for a URL.
            processor_kwargs: Passed to the processor.
            kwargs: Passed to `generate`, as are `generate_kwargs`. The `top_k` of sampling goes in the latter.

        Returns:
            For one question, a list of answers, best first. For a list of questions or dicts, a list of such lists,
            and for a generator or dataset an iterator of them.

            Each answer is a dict with the `answer`, its probability as `score`, the `page`, the chance that it is
            right as `confidence`, the `pages_read`, and under `compression` how many patches and image tokens were
            read of that page and how many of them were kept. One that `max_new_tokens` cut short also has `truncated`.
        """
        settings = self._sanitize_parameters(word_boxes=word_boxes, **kwargs)[0]
        if question is not None or isinstance(image, Mapping | None) or is_single_source(image):
            request = image if isinstance(image, Mapping) else {"image": image, "question": question}
            questions = request.get("question")
            if not isinstance(questions, list | tuple):
                return self._answer_list([_checked(request)], settings)[0]
            if not questions:
                return []
            first = _checked({**request, "question": questions[0]})
            image = [{**first, "question": each} for each in questions]
        if isinstance(image, list | tuple):
            return self._answer_list([_checked(request) for request in image], settings)
        if not isinstance(image, Iterable) and not hasattr(image, "__getitem__"):
            _checked(image)
        return self._answer_stream(image, settings)

    def extract(
        self, image: Any, schema: SchemaLike | Schema, locale: str | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        """
        Read typed fields from one document, and flag those that a person should check.

        Args:
            image: The document, in any form that a call takes, or an electronic invoice in XML.
            schema: `"receipt"`, `"invoice"`, a Pydantic model, a JSON Schema, or a YAML or JSON file.
            locale: A locale such as `"en_US"`, which says whether 04/03 is in April, and whether 1.234 is over a
                thousand.
            kwargs: As in a call, such as `pages`, `password`, `max_pages` and `progress`. Arguments that choose among
                a question's answers are refused, since a doubtful value is flagged and not left out.

        Returns:
            A dict whose `fields` has each field's `value`, its `text` as it was read, its `confidence`, `page`, `box`
            and `source`, an amount's `currency`, and any `doubts`. `review` names the fields with doubts. If the file
            holds several documents, these describe the first, with its values flagged, and `documents` has each one's
            record and `pages`.

        Example:

        ```python
        >>> qa.extract("receipt.jpg", schema="receipt")
        {'fields': {'total': {'value': Decimal('86.20'), 'text': '$86.20', ...}, ...}, 'review': ['date']}
        ```
        """
        extractor = Extractor(load_schema(schema), parse_locale(locale))
        settings = self._sanitize_parameters(**kwargs)[0]
        unused = [name for name in _FOR_ANSWERS if name in settings]
        if unused:
            raise ValueError(
                f"extract does not take {unused[0]}: each field has one value, with its confidence and box"
            )
        query = self.query(**settings)
        return file_result(self.read_records(extractor, dataclasses.replace(query, source=image)))

    def read_records(self, extractor: Extractor, query: Query) -> list[Extraction]:
        """Run `extractor` on the file of `query`, and return a record for each document in it."""
        return extractor.extract(self.engine, query, self._page_cache)

    def map_documents(
        self, work: Callable[[Query, Item], Result], items: Iterable[Item], ahead: int | None = 0, **settings: Any
    ) -> Generator[Result, None, None]:
        """
        Apply a function to many documents, on enough at once to keep the workers busy and the batches full.

        Args:
            work: Is called in a thread with a query, which has the settings but no document, and one of `items`.
            items: Anything that tells `work` which document to read.
            ahead: How many further items may be finished while a slow one holds up their results. With `None`, each
                result comes as soon as it is there.
            settings: The settings of a call, such as `compression` and `num_workers`.

        Yields:
            The results of `work`, in order unless `ahead` is `None`. Closing the iterator stops the work.
        """
        query = dataclasses.replace(self.query(**settings), workers=self.workers(settings.get("num_workers")))
        reading = self.engine.batch_size(query.reading) * self.reader.concurrency
        arguments = functools.partial(work, query), items, reading + max(reading, query.workers.count)
        try:
            yield from as_finished(*arguments) if ahead is None else in_order(*arguments, ahead)
        finally:
            query.tracker.stop()

    def workers(self, count: int | None = None) -> Workers:
        """Return `count` workers to prepare pages. The default is `num_workers`, or else what suits the machine."""
        shares_cpu = self.device.type == "cpu" and not isinstance(self.model, Reader)
        return Workers(self._defaults.get("num_workers", default_workers(shares_cpu)) if count is None else count)

    def _sanitize_parameters(self, generate_kwargs: Any = None, **kwargs: Any) -> tuple[dict[str, Any], ...]:
        flat = dict(generate_kwargs or {})
        # Both the pipeline and sampling have an argument of this name.
        kept_apart = {"top_k": flat.pop("top_k")} if "top_k" in flat else None
        given = _given(kwargs | flat | {"generate_kwargs": kept_apart})
        # These raise for a bad setting before a stream is read, and spell out what was given as an iterator.
        Workers(given.get("num_workers", 0))
        document = self.query(**given).document
        return given | {name: getattr(document, name) for name in _PER_REQUEST if name in given}, {}, {}

    def _answer_list(self, requests: list[RequestDict], settings: dict[str, Any]) -> list[Any]:
        documents = list(_by_document(requests))
        if not documents:
            return []
        if len(documents) == 1:
            return self._results(self.query(**settings), requests)
        return list(itertools.chain(*self.map_documents(self._results, documents, len(documents), **settings)))

    def _answer_stream(self, stream: Iterable[Any], settings: dict[str, Any]) -> Iterator[Any]:
        requests, given = map(_checked, stream), self._defaults | settings
        if not (isinstance(stream, Sized) or given.get("batch_size", 1) > 1 or given.get("num_workers")):
            return (self._answer_list([request], settings)[0] for request in requests)

        def detached(request: RequestDict) -> RequestDict | list[Any]:
            """A stream may put its next page in the same file or picture. What cannot be copied is answered now."""
            kept = snapshot(request["image"])
            return self._answer_list([request], settings)[0] if kept is None else {**request, "image": kept}

        def result(query: Query, item: RequestDict | list[Any]) -> Any:
            return item if isinstance(item, list) else self._results(query, [item])[0]

        return self.map_documents(result, map(detached, requests), **settings)

    def _results(self, query: Query, requests: Sequence[RequestDict]) -> list[list[dict[str, Any]]]:
        """Answer `requests`, which share a document, under the settings of `query`."""
        return self.postprocess(self.forward(_asking(query, requests)), query.return_box)

    def preprocess(self, requests: Sequence[RequestDict], **settings: Any) -> Query:
        """Build the `Query` for `requests`, which share a document, under a call's `settings`."""
        return _asking(self.query(**settings), requests)

    def query(self, **settings: Any) -> Query:
        """
        Resolve a call's `settings` against the pipeline's defaults.

        Returns:
            A query without a document or questions, for an application to fill in.
        """
        given = self._with_defaults(settings)
        if given.pop("handle_impossible_answer", False) and "min_score" not in given:
            given.setdefault("min_confidence", UNSURE_BELOW)
        given.setdefault("rotate", "auto")
        longest_edge = self._resolve_downscale(given)
        opening = {name: given[name] for name in (*_PER_REQUEST, "timeout") if name in given}
        search = {name: given[name] for name in _FOR_THE_SEARCH if name in given}
        return Query(
            source="",
            questions=(),
            reading=self._reading_options(given),
            document=DocumentOptions(**opening, longest_edge=longest_edge),
            min_score=given.get("min_score", 0),
            min_confidence=given.get("min_confidence", 0),
            search=SearchOptions(**search),
            tracker=ProgressTracker(given.get("progress")),
            ocr=given.get("ocr"),
            return_box=given.get("return_box", False),
        )

    def _with_defaults(self, settings: dict[str, Any]) -> dict[str, Any]:
        defaults = self._defaults
        if "generation_config" in settings:
            # As in the stock pipelines, it takes the place of all defaults for generation.
            replaced = {*vars(GenerationConfig()), "generate_kwargs"} - {"top_k"}
            defaults = {name: value for name, value in defaults.items() if name not in replaced}
        return defaults | _given(settings)

    def _resolve_downscale(self, given: dict[str, Any]) -> int | None:
        """Add to `given` what its `downscale` implies, and return the edge to which pages have to be scaled here."""
        edge = given.get("downscale")
        if edge is None:
            return None
        config = None if isinstance(self.model, Reader) else self.model.config
        check_downscale("the model", config, edge)
        given.setdefault("compression", "none")
        if self.processor is None or not enlarges_pages(self.processor):
            return edge
        given["processor_kwargs"] = {**given.get("processor_kwargs", {}), "size": {"longest_edge": edge}}
        return None

    def _reading_options(self, given: dict[str, Any]) -> ReadingOptions:
        generation = {name: value for name, value in given.items() if name not in _OURS}
        sequences = generation_setting("num_return_sequences", given, given.get("generation_config"))
        device = self.device.type
        batch_size = CPU_BATCH_SIZE if device == "cpu" else BATCH_SIZE
        autocast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        return ReadingOptions(
            self.reader.resolve_compression(given.get("compression")),
            top_k=given.get("top_k", sequences or 1),
            batch_size=given.get("batch_size", batch_size),
            limits_memory="batch_size" not in given,
            processor_kwargs=given.get("processor_kwargs", {}),
            generate_kwargs=generation | given.get("generate_kwargs", {}),
            instruction=given.get("instruction"),
            autocast=autocast,
        )

    def _forward(self, query: Query) -> list[list[Answer]]:
        return answer(self.engine, query, self._page_cache)

    def postprocess(self, answers: list[list[Answer]], with_box: bool = False) -> list[list[dict[str, Any]]]:
        """Convert each question's `answers` to the dicts that a call returns. `with_box` adds their boxes."""
        return [[_as_dict(each, with_box) for each in ranked] for ranked in answers]

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """Save the model, or its adapter, and the processor to `save_directory`. A `Reader` cannot be saved."""
        if isinstance(self.model, Reader):
            raise ValueError(f"{self.model!r} has no weights here to save")
        super().save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)
        if has_adapter(self.model):
            save_adapter_config(self.model.config, os.fspath(save_directory))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_engines": {}}

    def __repr__(self) -> str:
        return f"{type(self).__name__}: {self.model!r}" if isinstance(self.model, Reader) else super().__repr__()


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop ignored arguments, and our own settings that are `None`, so that those take their defaults."""
    unset = [name for name in (*_OURS, "handle_impossible_answer") if settings.get(name) is None]
    # The stock pipeline's name for the same limit.
    limit = {} if settings.get("max_answer_len") is None else {"max_new_tokens": settings["max_answer_len"]}
    dropped = (*unset, *_IGNORED.split(), "max_answer_len")
    return limit | {name: value for name, value in settings.items() if name not in dropped}


def _checked(request: Any) -> RequestDict:
    if not isinstance(request, Mapping) or request.get("image") is None or request.get("question") is None:
        raise ValueError('give an image and a question, or dicts with the keys "image" and "question"')
    check_question(request["question"])
    own = _own_settings(request)
    options = DocumentOptions(**own)
    return {"image": request["image"], "question": request["question"]} | {
        name: getattr(options, name) for name in own
    }


def _asking(query: Query, requests: Sequence[RequestDict]) -> Query:
    questions = tuple(request["question"].strip() for request in requests)
    document = dataclasses.replace(query.document, **_own_settings(requests[0]))
    return dataclasses.replace(query, source=requests[0]["image"], questions=questions, document=document)


def _own_settings(request: RequestDict) -> dict[str, Any]:
    return {name: request[name] for name in _PER_REQUEST if request.get(name) is not None}


def _by_document(requests: list[RequestDict]) -> Iterator[list[RequestDict]]:
    """Group consecutive requests that have the same document and the same settings of their own."""

    def identity(request: RequestDict) -> object:
        image = request["image"]
        # Comparing PIL images would decode them before their size has been checked.
        image = os.fspath(image) if isinstance(image, os.PathLike) else image
        return image if isinstance(image, str | PageOf) else id(image), _own_settings(request)

    return (list(group) for _, group in itertools.groupby(requests, identity))


def _as_dict(found: Answer, with_box: bool) -> dict[str, Any]:
    result: dict[str, Any] = {"answer": found.text, "score": found.score, "page": found.page}
    result |= {"confidence": found.confidence, "pages_read": list(found.pages_read)}
    if with_box:
        if found.rotation:
            result["rotation"] = found.rotation
        result["box"] = found.box and list(found.box)
        result["page_size"] = found.page_size and list(found.page_size)
    counts = dataclasses.asdict(found.cost)
    del counts["crop_shares"]
    result["compression"] = counts
    if found.truncated:
        result["truncated"] = True
    return result
