"""What the members of an ensemble share while they train."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mlpcore.backends.locks import ForkSafeLock

T = TypeVar("T")


@dataclass
class Company:
    members: int = 1
    """How many take their steps together."""
    _made: dict[tuple[int, ...], tuple[Any, object]] = field(default_factory=dict)
    _lock: ForkSafeLock = field(default_factory=ForkSafeLock)

    def once(self, make: Callable[[], T], *sources: object) -> T:
        """What `make` gave when a member first came with these very objects."""
        key = tuple(map(id, sources))
        with self._lock:
            if key not in self._made:
                self._made[key] = make(), sources  # held, so that no id is used again
        made: T = self._made[key][0]
        return made
