"""Dividing the cores among Python threads that each run programs of their own."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlpcore.backends.cpu.host import thread_count
from mlpcore.backends.cpu.runtime import runtime
from mlpcore.backends.locks import ForkSafeLock

_limits: list[int] = []
_lock = ForkSafeLock()


@contextmanager
def threads_limited(count: int) -> Iterator[None]:
    """While this lasts, no call in the process uses more than `count` threads."""
    with _lock:
        _limits.append(count)
        runtime().set_threads(min([thread_count(), *_limits]))
    try:
        yield
    finally:
        with _lock:
            _limits.remove(count)
            runtime().set_threads(min([thread_count(), *_limits]))
