"""The state of a network or a group, as training sees it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mlpcore.backends.bounded import BoundedDict
from mlpcore.backends.locks import ForkSafeLock
from mlpcore.names import choose
from mlpcore.placement import Placement
from mlpcore.store import Store
from mlpcore.training.clock import Clock

T = TypeVar("T")
Prefixes = str | int | Iterable[str | int] | None
_MOST_REMEMBERED = 16


@dataclass
class Model:
    """All that training reads and changes in a network or a group."""

    stores: dict[str, Store]
    """By the prefix of their keys."""
    dtype: str
    placement: Placement
    clock: Clock
    lock: ForkSafeLock = field(default_factory=ForkSafeLock)
    interruption: object = None
    """Where an error or Ctrl-C left the last run with a checkpoint, ahead of its file."""
    _remembered: dict[Hashable, Any] = field(default_factory=lambda: BoundedDict(_MOST_REMEMBERED))

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """Compiled steps and their memory, of which the most recently used are kept."""
        with self.lock:
            found: T | None = self._remembered.pop(key, None)
            self._remembered[key] = found = make() if found is None else found
            return found

    def forget(self) -> None:
        self._remembered.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.stores, self.dtype, self.placement, self.clock, self.interruption)

    def selected(self, train: Prefixes) -> tuple[tuple[str, ...], frozenset[str]]:
        """The weights that learn under these prefixes, and the statistics that move."""
        is_statistic = {
            prefix + key: key in store.statistics
            for prefix, store in self.stores.items()
            for key in store.shapes
        }
        keys = list(is_statistic) if train is None else _under(train, list(is_statistic))
        learned = tuple(key for key in keys if not is_statistic[key])
        if not learned:
            raise ValueError("there are no weights to train")
        return learned, frozenset(key for key in keys if is_statistic[key])


def _under(prefixes: str | int | Iterable[str | int], keys: list[str]) -> list[str]:
    """The keys that start with a prefix, by whole parts: "1" does not take "10.weight"."""
    members: dict[str, list[str]] = {}
    for key in keys:
        parts = key.split(".")
        for length in range(1, len(parts) + 1):
            members.setdefault(".".join(parts[:length]), []).append(key)
    named: set[str] = set()
    for prefix in [prefixes] if isinstance(prefixes, str | int) else prefixes:
        named.update(choose("prefix", str(prefix).rstrip("."), members))
    return [key for key in keys if key in named]


def _unpickled(
    stores: dict[str, Store], dtype: str, placement: Placement, clock: Clock, interruption: object
) -> Model:
    for store in stores.values():
        store.move(placement.home)
    return Model(stores, dtype, placement, clock, interruption=interruption)
