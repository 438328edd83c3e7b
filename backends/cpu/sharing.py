"""Dividing the cores among Python threads that each run programs of their own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from mlpcore.backends.cpu.host import thread_count
from mlpcore.backends.cpu.runtime import runtime
from mlpcore.backends.locks import ForkSafeLock

# With the process that set each: a forked child lacks the threads that would lift them.
_limits: list[tuple[int, int]] = []
_lock = ForkSafeLock()


@contextmanager
def threads_limited(count: int) -> Iterator[None]:
    """While this lasts, no call in the process uses more than `count` threads."""
    limit = os.getpid(), count
    with _lock:
        _limits.append(limit)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _limits.remove(limit)
            _apply()


def _apply() -> None:
    own = [count for process, count in _limits if process == os.getpid()]
    runtime().set_threads(min([thread_count(), *own]))
