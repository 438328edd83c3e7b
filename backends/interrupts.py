"""Work that Ctrl-C must not cut in two."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def interrupt_held() -> Iterator[None]:
    """Ctrl-C waits, as it does for native code: it must not leave half of an update done."""
    in_main = threading.current_thread() is threading.main_thread()
    if not (in_main and callable(signal.getsignal(signal.SIGINT))):
        yield
        return
    heard = []
    usual = signal.signal(signal.SIGINT, lambda number, frame: heard.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if heard:
            signal.raise_signal(signal.SIGINT)
