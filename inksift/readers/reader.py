"""What a reader is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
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
    Args:
        compression: What the reader's `resolve_compression` made of the call's setting.
        top_k: The most readings that are wanted for a question.
        locate: Whether each reading's `attention` is wanted.
        score_questions: Whether `question_logprob` is wanted, to weigh this page against others.
        batch_size: The most sheets to read at once.
        processor_kwargs: The call's arguments for a processor.
        generate_kwargs: All its further arguments, such as `max_new_tokens`.
        instruction: What follows each question in place of the model's own instruction, if the call gives any.
        patterns: By question, the regular expression that its answer should match. A reader may ignore them.
        limits_memory: Whether a batch also ends at the reader's budget of memory, as it does unless the caller has
            chosen its size.
        autocast: The dtype of the `torch.autocast` block that the call was made in, if any.
        own_pages: Where a caller that will ask again wants its pages kept, whatever else is read meanwhile.
    """

    compression: CompressionConfig
    top_k: int = 1
    locate: bool = False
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
        return replace(self, generate_kwargs=generate_kwargs | dict(self.generate_kwargs))

    def prompts(self, questions: Sequence[str], own_instruction: str = "") -> list[str]:
        """Each question with the call's instruction, or else with the model's own."""
        ending = own_instruction if self.instruction is None else as_instruction(self.instruction)
        return [question + ending for question in questions]


@dataclass(frozen=True)
class Request:
    """One sheet with its questions."""

    sheet: Sheet
    questions: Sequence[str]
    options: ReadingOptions


@dataclass(frozen=True)
class Cost:
    """A sheet's patches and image tokens, those that were kept, and the share of its tokens that each crop kept."""

    patches: int = 0
    patches_kept: int = 0
    tokens: int = 0
    tokens_kept: int = 0
    crop_shares: tuple[float, ...] = ()


class PagePreview(Protocol):
    """What is kept of a cheap look at a page. `size` is in bytes."""

    @property
    def size(self) -> int: ...

    def fit(self, questions: Sequence[str]) -> list[list[float]]:
        """The log-probabilities of each question's tokens after the page."""


@dataclass(frozen=True)
class Reading:
    """
    What a model said of one sheet.

    Args:
        text: The answer.
        probability: That of the whole answer, from 0 to 1, or `None` if it is not known.
        attention: How much the model looked at each part of the sheet, as a grid that covers it: (rows, columns).
        question_logprob: The log-probability of the question itself after this sheet.
        cost: What was computed.
        truncated: Whether the limit on its length ended the answer.
    """

    text: str
    probability: float | None = 1.0
    attention: np.ndarray | None = field(default=None, compare=False, repr=False)
    question_logprob: float = 0.0
    cost: Cost = Cost()
    truncated: bool = False


class Reader(ABC):
    """Anything that answers questions about a picture. Write `read`, and give an instance to `inksift.pipeline`."""

    # How many calls it may be given at once, each in a thread of its own.
    concurrency = 1
    # Whether the weights of `confidence` apply to its scores. Otherwise an answer's confidence is its score.
    is_calibrated = False

    @abstractmethod
    def read(self, sheet: Sheet, questions: Sequence[str], options: ReadingOptions) -> list[list[Reading]]:
        """For each question, one reading of `sheet.image` or several different ones."""

    def read_batch(self, requests: Sequence[Request]) -> list[list[list[Reading]]]:
        """
        What `read` gives for each of `requests`. Their options agree in `compression`, `processor_kwargs` and
        `generate_kwargs`. Write this if the model is faster on several sheets at once.
        """
        return [self.read(each.sheet, each.questions, each.options) for each in requests]

    def memory_share(self, sheet: Sheet) -> float:
        """What reading `sheet` takes of the memory that a batch may have."""
        return 0

    def locate(self, sheet: Sheet, question: str, answer: str, options: ReadingOptions) -> np.ndarray | None:
        """The `attention` that a reading with this `answer` would have, if the model can tell afterwards."""
        return None

    def can_preview(self) -> bool:
        """Whether it has `preview`. Otherwise every page without a text layer is read."""
        return False

    def preview(self, page: Image.Image, options: ReadingOptions) -> PagePreview:
        """A look at an RGB `page` that costs a small part of reading it."""
        raise NotImplementedError

    def state(self) -> object:
        """Its `repr` changes when earlier previews no longer hold."""
        return None

    def sheet(self, page: Image.Image, options: ReadingOptions) -> Sheet:
        """What this reader is shown of an RGB `page`. By default it is what `inksift.sift` gives."""
        return self.sheet_maker(options)(page)

    def sheet_maker(self, options: ReadingOptions) -> SheetMaker:
        """What `sheet` does, in a form that a worker process can run."""
        sift = bool(options.compression.sift)
        return SheetMaker(sift, options.compression.print_size or 0 if sift else 0)

    def resolve_compression(self, setting: CompressionLike | None) -> CompressionConfig:
        """`setting` with this reader's defaults filled in. Raises for one that it cannot honour."""
        return sift_or_none(setting, type(self).__name__)

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def overrides(self, method: str) -> bool:
        """Whether it has its own `method` in place of the default."""
        return getattr(getattr(self, method), "__func__", None) is not getattr(Reader, method)
