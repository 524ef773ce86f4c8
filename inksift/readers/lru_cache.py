"""A least-recently-used cache that also limits its memory."""

import hashlib
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

MAX_BYTES_PER_PAGE = 200_000_000

Kept = TypeVar("Kept")


class LruCache(Generic[Kept]):
    """
    A thread-safe cache of the most recently used values. Keys are compared by their `repr`.

    Args:
        capacity: The most values to keep, or 0 to turn the cache off.
        size: Returns a value's size in bytes. If the largest value exceeds `MAX_BYTES_PER_PAGE`, proportionally fewer
            are kept, but at least one.
    """

    def __init__(self, capacity: int, size: Callable[[Kept], int] = lambda _: 0) -> None:
        self.capacity, self._size, self._lock = capacity, size, threading.Lock()
        self._kept: dict[str, Kept] = {}

    def get(self, key: object, make: Callable[[], Kept]) -> Kept:
        """Return the value under `key`. On a miss, call `make` and store its result."""
        if (found := self.find(key)) is None:
            self.keep(key, found := make())
        return found

    def find(self, key: object) -> Kept | None:
        """
        Return the value under `key`, or `None`.

        A miss already evicts, so that the value that the caller computes next does not come on top of a full cache.
        """
        if not self.capacity:
            return None
        name = digest_of(key)
        with self._lock:
            if name in self._kept:
                return self._kept.setdefault(name, self._kept.pop(name))
            self._make_room()
            return None

    def keep(self, key: object, made: Kept) -> None:
        """Store `made` under `key`, unless that key already has a value."""
        if self.capacity:
            name = digest_of(key)
            with self._lock:
                if name not in self._kept:
                    self._make_room()
                    self._kept[name] = made

    def _make_room(self) -> None:
        largest = max(map(self._size, self._kept.values()), default=1) or 1
        room = min(self.capacity, self.capacity * MAX_BYTES_PER_PAGE // largest) - 1
        self._kept = dict(list(self._kept.items())[-room:]) if room > 0 else {}


def digest_of(key: object) -> str:
    """Return the SHA-256 of `repr(key)` in hexadecimal."""
    return hashlib.sha256(repr(key).encode(errors="backslashreplace")).hexdigest()
