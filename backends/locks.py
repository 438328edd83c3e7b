"""Locks that a forked child never finds held by a thread that it does not have."""

import _thread
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

fork_waits = threading.RLock()
"""Held around work that takes locks which are not ours to renew: LLVM's, and an import's."""


class ForkSafeLock(_thread.RLock):  # type: ignore[misc]
    """Entered and left in C: in a method of ours, Ctrl-C could leave it held."""

    def __init__(self) -> None:
        _locks.add(weakref.ref(self, _locks.discard))  # a WeakSet's callback could lose a Ctrl-C

    def renew(self) -> None:
        """Free it, unless the thread that forked holds it and will release it."""
        if self.acquire(blocking=False):
            self.release()
        else:
            self._at_fork_reinit()  # type: ignore[attr-defined]


class cached_property(Generic[T]):
    """As in functools, without the lock that Python 3.11's holds while it computes."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: object = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self.compute.__name__, self.compute(instance))
        return value


def _renew_all() -> None:
    fork_waits._at_fork_reinit()  # type: ignore[attr-defined]
    for reference in _locks.copy():
        if lock := reference():
            lock.renew()


_locks: set[weakref.ref[ForkSafeLock]] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=fork_waits.acquire, after_in_parent=fork_waits.release, after_in_child=_renew_all
    )
