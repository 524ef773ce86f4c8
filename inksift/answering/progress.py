"""Telling a caller how far a question has come, and stopping it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, InvalidStateError, wait
from dataclasses import dataclass, field
from typing import Literal, TypeVar, cast

Item = TypeVar("Item")
Stage = Literal["indexing", "previewing", "reading"]


@dataclass(frozen=True)
class Step:
    """`done` pages of at most `total` are behind this `stage`, and the `page` with this number is about to start."""

    stage: Stage
    done: int
    total: int
    page: int | None = None

    def __str__(self) -> str:
        return (
            f"{self.stage.capitalize()} page {self.page or self.done + 1}"
            + f" ({self.done + 1} of {self.total})" * (self.total > 1)
        )


@dataclass(frozen=True)
class ProgressTracker:
    """Its `callback` cancels the work by returning `False`, and any thread does by calling `stop`."""

    callback: Callable[[Step], object] | None = None
    _stopped: Future[None] = field(default_factory=Future, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"progress must be a function, got {type(self.callback).__name__}")

    def each(self, stage: Stage, items: Iterable[Item], total: int) -> Iterator[Item]:
        """Reports each of `items`, which is a page's number or a tuple that starts with one."""
        for done, item in enumerate(items):
            self.check()
            page = cast(int, item[0] if isinstance(item, tuple) else item)
            if self.callback is not None and self.callback(Step(stage, done, total, page)) is False:
                raise CancelledError("the progress callback returned False")
            yield item

    def wait(self, *futures: Future[Item]) -> list[Item]:
        """Their results. Work that has not started when this is stopped, is interrupted or fails never starts."""
        try:
            for future in futures:
                wait([future, self._stopped], return_when=FIRST_COMPLETED)  # type: ignore[arg-type]
                self.check()
                future.result()
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def stop(self) -> None:
        with contextlib.suppress(InvalidStateError):
            self._stopped.set_result(None)

    def check(self) -> None:
        """Raises `CancelledError` if it has been stopped."""
        if self._stopped.done():
            raise CancelledError("nobody waits for the answer any more")
