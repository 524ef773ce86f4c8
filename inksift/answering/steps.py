"""Telling a caller how far a question has come."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Literal, TypeVar

Item = TypeVar("Item")
Stage = Literal["indexing", "glancing", "reading"]


@dataclass(frozen=True)
class Step:
    """`done` pages of at most `total` are behind this `stage`, and the next one is about to start."""

    stage: Stage
    done: int
    total: int

    def __str__(self) -> str:
        action = "Glancing at" if self.stage == "glancing" else self.stage.capitalize()
        return f"{action} page {self.done + 1} of {self.total}"


@dataclass(frozen=True)
class Tracker:
    """Its `callback` cancels the work by returning `False`."""

    callback: Callable[[Step], object] | None = None

    def __post_init__(self) -> None:
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"progress must be a function, got {type(self.callback).__name__}")

    def each(self, stage: Stage, items: Iterable[Item], total: int) -> Iterator[Item]:
        for done, item in enumerate(items):
            if self.callback is not None and self.callback(Step(stage, done, total)) is False:
                raise CancelledError("the progress callback returned False")
            yield item
