"""Progress reports and cancellation for a query."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, InvalidStateError, wait
from dataclasses import dataclass, field
from typing import Literal, TypeVar, cast

Item = TypeVar("Item")
Stage = Literal["indexing", "recognizing", "reading"]


@dataclass(frozen=True)
class Step:
    """
    One progress report, which is given to the callback for each page.

    Args:
        stage: What is being done to the pages.
        done: How many pages this stage has already taken up.
        total: The most pages that this stage will take. Reading may stop earlier.
        page: The number of the page that is next.
    """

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
    """
    Reports a query's progress, and lets any thread cancel the query by calling `stop`.

    Args:
        callback: Is called with a `Step` for each page. It cancels the query by returning `False`.
    """

    callback: Callable[[Step], object] | None = None
    _stopped: Future[None] = field(default_factory=Future, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"progress must be a function, got {type(self.callback).__name__}")

    def each(self, stage: Stage, items: Iterable[Item], total: int) -> Iterator[Item]:
        """
        Yield `items`, and report each to the callback first.

        Args:
            stage: The stage to report.
            items: Page numbers, or tuples that start with one.
            total: The most items that there will be.

        Raises:
            CancelledError: If the tracker is stopped, or the callback returns `False`.
        """
        for done, item in enumerate(items):
            self.check()
            page = cast(int, item[0] if isinstance(item, tuple) else item)
            if self.callback is not None and self.callback(Step(stage, done, total, page)) is False:
                raise CancelledError("the progress callback returned False")
            yield item

    def wait(self, *futures: Future[Item]) -> list[Item]:
        """
        Wait for `futures` and return their results.

        If the tracker is stopped, the wait is interrupted or a future fails, those that have not started are
        cancelled.
        """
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
        """Cancel the query. This may be called from any thread, and more than once."""
        with contextlib.suppress(InvalidStateError):
            self._stopped.set_result(None)

    def check(self) -> None:
        """Raise `CancelledError` if `stop` has been called."""
        if self._stopped.done():
            raise CancelledError("nobody waits for the answer any more")
