"""Straight-line work on many items at once."""

import contextvars
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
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
            started.append(submit(pool, functools.partial(contextvars.copy_context().run, work, item)))
            while started and (len(started) >= concurrency + ahead or started[0].done()):
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def submit(pool: Executor, work: Callable[[], Result]) -> Future[Result]:
    """Pools take no work once the main thread has ended. A thread that outlives it then does the work itself."""
    try:
        return pool.submit(work)
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
    future = Future[Result]()
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
    return future
