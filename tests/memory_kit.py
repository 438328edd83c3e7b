"""A cap on the memory that Python and NumPy allocate within a block."""

import tracemalloc
from contextlib import contextmanager


@contextmanager
def memory_below(size):
    """In bytes, at the peak. It holds for a block that raises, too."""
    tracemalloc.start()
    try:
        yield
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < size, f"the peak was {peak:,} bytes"
