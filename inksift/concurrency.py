"""Helpers that run ordinary blocking code on many items at once, in threads."""

import contextvars
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, as_completed, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], concurrency: int, ahead: int = 0
) -> Iterator[Result]:
    """
    Apply `work` to each item in a pool of threads, and yield the results in the order of the items.

    Items are taken from the iterable in the caller's thread. If the iterable raises, the results of the earlier items
    are yielded first.

    Args:
        work: The function to apply. In the pool, it runs in a copy of the caller's context variables.
        items: The items, which are consumed lazily.
        concurrency: The most items to work on at once. With 1, the work runs in the caller's thread.
        ahead: How many items beyond `concurrency` may be taken while a slow item holds up the results.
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


def as_finished(work: Callable[[Item], Result], items: Iterable[Item], concurrency: int) -> Iterator[Result]:
    """Apply `work` to up to `concurrency` of `items` at once, and yield each result as soon as it is there."""
    pool, running = ThreadPoolExecutor(concurrency), set[Future[Result]]()
    try:
        for item in items:
            running.add(submit(pool, functools.partial(contextvars.copy_context().run, work, item)))
            finished, running = wait(running, None if len(running) == concurrency else 0, FIRST_COMPLETED)
            yield from (future.result() for future in finished)
        yield from (future.result() for future in as_completed(running))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def submit(pool: Executor, work: Callable[[], Result]) -> Future[Result]:
    """
    Submit `work` to `pool` and return its future, or run it in the calling thread if the pool has shut down.

    Pools refuse work once the main thread has ended, so a thread that outlives it has to do the work itself.
    """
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
