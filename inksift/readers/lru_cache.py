"""A least-recently-used cache that also limits its memory."""

import hashlib
import math
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

import cachetools

MAX_BYTES_PER_PAGE = 200_000_000

Kept = TypeVar("Kept")


class LruCache(Generic[Kept]):
    """
    A thread-safe cache of the most recently used values. Keys are compared by their `repr`.

    Args:
        capacity: The most values to keep, or 0 to turn the cache off.
        size: Returns a value's size in bytes. A value counts once for each `MAX_BYTES_PER_PAGE`, but one always fits.
    """

    def __init__(self, capacity: int, size: Callable[[Kept], int] = lambda _: 0) -> None:
        def weight(value: Kept) -> int:
            return min(max(math.ceil(size(value) / MAX_BYTES_PER_PAGE), 1), capacity)

        self.capacity = capacity
        self._lock = threading.Lock()
        self._kept: cachetools.LRUCache[str, Kept] = cachetools.LRUCache(capacity, weight)

    def get(self, key: object, make: Callable[[], Kept]) -> Kept:
        """Return the value under `key`. On a miss, call `make` and store its result."""
        found = self.find(key)
        if found is None:
            found = make()
            self.keep(key, found)
        return found

    def find(self, key: object) -> Kept | None:
        """
        Return the value under `key`, or `None`.

        A miss already evicts, so that the value that the caller computes next does not come on top of a full cache.
        """
        if not self.capacity:
            return None
        with self._lock:
            found = self._kept.get(digest_of(key))
            if found is None and self._kept.currsize >= self.capacity:
                self._kept.popitem()
            return found

    def keep(self, key: object, made: Kept) -> None:
        """Store `made` under `key`, unless that key already has a value."""
        if self.capacity:
            with self._lock:
                self._kept.setdefault(digest_of(key), made)


def digest_of(key: object) -> str:
    """Return the SHA-256 of `repr(key)` in hexadecimal."""
    return hashlib.sha256(repr(key).encode(errors="backslashreplace")).hexdigest()
