"""Matrices laid out as generated code likes them."""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpcore.backends.cpu.layout import LINE_BYTES, itemsize, padded_stride, round_up

_HUGE_PAGE = 2 << 20


def allocate(matrices: Sequence[tuple[int, int, str]]) -> list[NDArray[Any]]:
    """Zeroed matrices of these rows, widths and dtypes, in one block, each row on a cache line."""
    strides = [padded_stride(width, dtype) * itemsize(dtype) for _, width, dtype in matrices]
    sizes = [
        round_up(m[0] * stride, LINE_BYTES) for m, stride in zip(matrices, strides, strict=True)
    ]
    block, start, views = _block(sum(sizes)), 0, []
    for (rows, width, dtype), stride, size in zip(matrices, strides, sizes, strict=True):
        views.append(np.ndarray((rows, width), dtype, block, start, (stride, itemsize(dtype))))
        start += size
    return views


def _block(size: int) -> NDArray[np.uint8]:
    if size >= _HUGE_PAGE // 8 and hasattr(mmap, "MADV_HUGEPAGE"):
        # Huge pages spare address translations, and spread a block evenly over the cache's sets.
        alignment, length = _HUGE_PAGE, round_up(size, _HUGE_PAGE) + _HUGE_PAGE
        try:
            pages = mmap.mmap(-1, length, mmap.MAP_PRIVATE)
        except OSError as error:
            raise MemoryError(f"cannot allocate {size:,} bytes") from error
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        memory = np.frombuffer(pages, np.uint8)
    else:
        alignment, memory = LINE_BYTES, np.zeros(size + LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % alignment :]
