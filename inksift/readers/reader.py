"""The `Reader` interface, with the types of its arguments and results."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import torch
from PIL import Image

from ..configuration.compression import CompressionConfig, CompressionLike, sift_or_none
from ..documents.questions import as_instruction
from ..processing.sheets import SheetMaker
from ..sifting.sheet import Sheet
from .lru_cache import LruCache


@dataclass(frozen=True)
class ReadingOptions:
    """
    The settings of one pipeline call that concern the reader.

    Args:
        compression: The call's compression setting, as the reader's `resolve_compression` returned it.
        top_k: The most readings that are wanted for a question.
        score_questions: Whether to fill in `question_fit`, which weighs this page against others.
        batch_size: The most sheets to read at once.
        processor_kwargs: The call's arguments for the processor.
        generate_kwargs: The call's remaining arguments, such as `max_new_tokens`.
        instruction: The text to append to each question. `None` keeps the model's own instruction.
        patterns: By question, the regular expression that its answer should match. A reader may ignore them.
        limits_memory: Whether the reader's memory budget also limits a batch. The pipeline sets this unless the caller
            has chosen a batch size.
        autocast: The dtype of the `torch.autocast` block that the call was made in, if any.
        own_pages: A private cache for a caller that will ask about the same pages again. Unlike the shared cache, it
            does not lose them to other calls.
    """

    compression: CompressionConfig
    top_k: int = 1
    score_questions: bool = False
    batch_size: int = 1
    processor_kwargs: Mapping[str, Any] = field(default_factory=dict)
    generate_kwargs: Mapping[str, Any] = field(default_factory=dict)
    instruction: str | None = None
    patterns: Mapping[str, str] = field(default_factory=dict)
    limits_memory: bool = False
    autocast: torch.dtype | None = None
    own_pages: LruCache[Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.top_k, int) or self.top_k < 1:
            raise ValueError(f"top_k must be a whole number, 1 or more, got {self.top_k!r}")
        if not isinstance(self.batch_size, int) or self.batch_size < 1:
            raise ValueError(f"batch_size must be a whole number, 1 or more, got {self.batch_size!r}")
        if not isinstance(self.instruction, str | None):
            raise ValueError(f"instruction must be text, got {type(self.instruction).__name__}")

    def with_defaults(self, **generate_kwargs: Any) -> "ReadingOptions":
        """Return a copy that also has those of `generate_kwargs` that the call did not set."""
        return replace(self, generate_kwargs=generate_kwargs | dict(self.generate_kwargs))

    def prompts(self, questions: Iterable[str], own_instruction: str = "") -> list[str]:
        """Return each question followed by the call's instruction, or by `own_instruction` if the call has none."""
        ending = own_instruction if self.instruction is None else as_instruction(self.instruction)
        return [question + ending for question in questions]


@dataclass(frozen=True)
class Request:
    """One sheet with the questions to ask about it, which is the unit that the engine batches."""

    sheet: Sheet
    questions: Sequence[str]
    options: ReadingOptions


@dataclass(frozen=True)
class Cost:
    """
    The size of a sheet as the model's input, before and after compression. What a reader does not count is 0.

    Args:
        patches: The number of vision encoder patches.
        patches_kept: How many of the patches were kept.
        tokens: The number of image tokens for the decoder.
        tokens_kept: How many of the image tokens were kept.
        crop_shares: For each crop, the fraction of its tokens that was kept.
    """

    patches: int = 0
    patches_kept: int = 0
    tokens: int = 0
    tokens_kept: int = 0
    crop_shares: tuple[float, ...] = ()

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*map(operator.add, astuple(self), astuple(other)))


@dataclass(frozen=True)
class Reading:
    """
    One answer that a model gave to one question about one sheet.

    Args:
        text: The answer.
        probability: The probability of the whole answer, from 0 to 1, or `None` if it is not known.
        question_fit: The log-probability of the question itself, given this sheet.
        cost: The patches and image tokens that the sheet took.
        truncated: Whether the length limit cut the answer short.

    Example:

    ```python
    >>> reading = inksift.Reading("$86.20", probability=0.93)
    >>> reading.text
    '$86.20'
    ```
    """

    text: str
    probability: float | None = 1.0
    question_fit: float = 0.0
    cost: Cost = Cost()
    truncated: bool = False


class Reader(ABC):
    """
    The base class of anything that answers questions about an image.

    Implement `read`, and pass an instance to `inksift.pipeline`, which adds file loading, sifting, page ranking and
    boxes. All other methods are optional.

    Example:

    ```python
    >>> class MyReader(inksift.Reader):
    ...     def read(self, sheet, questions, options):
    ...         return [[inksift.Reading(my_model(sheet.image, question))] for question in questions]

    >>> qa = inksift.pipeline(MyReader())
    >>> qa(image="invoice.pdf", question="What is the total due?")
    ```
    """

    # How many calls the reader may be given at once, each in its own thread.
    concurrency = 1
    # Whether the regression in `answering/confidence.py` applies to this reader's scores. Otherwise an answer's
    # confidence is its score.
    is_calibrated = False
    # Whether the text recogniser stays off unless a call asks for it, with `ocr=True` or `focus`.
    is_ocr_free = False

    @abstractmethod
    def read(self, sheet: Sheet, questions: Sequence[str], options: ReadingOptions) -> list[list[Reading]]:
        """
        Answer questions about one sheet.

        Args:
            sheet: The page as `Reader.sheet` prepared it, or an excerpt of it. Show the model `sheet.image`.
            questions: The bare questions. `sheet.prompt` puts an excerpt's text before one, and `options.prompts`
                appends the instruction.
            options: The call's settings.

        Returns:
            For each question, a list of one reading or several different ones.
        """

    def read_batch(self, requests: Sequence[Request]) -> list[list[list[Reading]]]:
        """
        Return the result of `read` for each of `requests`. Override this if the model is faster on a batch of sheets.

        The options of all requests agree in `compression`, `processor_kwargs` and `generate_kwargs`.
        """
        return [self.read(each.sheet, each.questions, each.options) for each in requests]

    def memory_share(self, sheet: Sheet) -> float:
        """Return the fraction of a batch's memory budget that reading `sheet` takes. The default, 0, sets no limit."""
        return 0

    def sheet(self, page: Image.Image, options: ReadingOptions) -> Sheet:
        """Return the sheet that this reader is shown of an RGB `page`. By default it is what `inksift.sift` gives."""
        return self.sheet_maker(options)(page)

    def sheet_maker(self, options: ReadingOptions) -> SheetMaker:
        """Return the default behaviour of `sheet` as a picklable callable, which a worker process can run."""
        sift = bool(options.compression.sift)
        return SheetMaker(sift, options.compression.print_size or 0 if sift else 0)

    def resolve_compression(self, setting: CompressionLike | None) -> CompressionConfig:
        """Return `setting` with this reader's defaults filled in. Raise `ValueError` if the reader cannot apply it."""
        return sift_or_none(setting, type(self).__name__)

    @property
    def device(self) -> torch.device:
        """The device that the model runs on, by default the CPU."""
        return torch.device("cpu")

    def overrides(self, method: str) -> bool:
        """Return whether this reader replaces the base class's implementation of the named `method`."""
        return getattr(getattr(self, method), "__func__", None) is not getattr(Reader, method)
