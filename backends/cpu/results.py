"""Memory for large results, used again once the caller has dropped one.

From 32 MB, `malloc` asks the system for fresh pages each time. Clearing them takes as long as a
narrow network takes to fill them.
"""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpcore.backends.bounded import Spares

LEAST_BYTES, MOST_BYTES = 30 << 20, 128 << 20
# Two, since a loop holds its last result while it asks for the next.
_blocks = Spares[tuple[NDArray[np.uint8], weakref.ref[Any]]](maxlen=2)


def empty(shape: tuple[int, int], dtype: str) -> NDArray[Any]:
    count = shape[0] * shape[1]
    if not LEAST_BYTES <= (size := count * np.dtype(dtype).itemsize) <= MOST_BYTES:
        return np.empty(shape, dtype)
    block = _dropped(size)
    # Behind a memoryview, this array is the base of all views of the result, and outlives them.
    base = np.frombuffer(block.data, dtype, count)
    _blocks.append((block, weakref.ref(base)))
    return base.reshape(shape)


def _dropped(size: int) -> NDArray[np.uint8]:
    """Or a new block."""
    found = _blocks.take(lambda entry: entry[1]() is None and size <= len(entry[0]) <= 2 * size)
    return found[0] if found else np.empty(size, np.uint8)
