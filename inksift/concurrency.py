"""Straight-line work on many items at once."""

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], concurrency: int, ahead: int = 0
) -> Iterator[Result]:
    """
    `map`, on up to `concurrency` items at once, each in a thread.

    The items are drawn in the caller's thread. While a slow one holds up the results, only `ahead` more are drawn. An
    error in drawing comes after the results of the items before it.
    """
    if concurrency == 1:
        yield from map(work, items)
        return
    pool, started, remaining = ThreadPoolExecutor(concurrency), deque[Future[Result]](), iter(items)
    try:
        while True:
            try:
                item = next(remaining)
            except StopIteration:
                break
            except Exception as error:
                started.append(failed := Future[Result]())
                failed.set_exception(error)
                break
            started.append(pool.submit(contextvars.copy_context().run, work, item))
            while started and (len(started) >= concurrency + ahead or started[0].done()):
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
