"""Containers for caches that must not grow."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedDict(dict[K, V]):
    """Setting one entry more than `most` drops the oldest. Lookups cost what a dict's do."""

    def __init__(self, most: int) -> None:
        self._most = most

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        if len(self) > self._most:
            del self[next(iter(self))]


class Spares(deque[V]):
    """The last few things given back. Whichever thread takes one has it to itself."""

    def take(self, fits: Callable[[V], bool]) -> V | None:
        with suppress(IndexError):  # another thread took the last
            for _ in range(len(self)):
                if fits(spare := self.popleft()):
                    return spare
                self.append(spare)
        return None
