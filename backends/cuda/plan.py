"""The launch plan: plain data that says what to allocate and which kernels to launch on it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mlpcore.backends.graph.nodes import Axis, Rows

STEP = "cuda/step"
"""The buffer that counts steps on the card, so that one captured graph serves them all."""
ALIGNMENT = 16


class Card(NamedTuple):
    capability: int
    """90 for sm_90."""
    shared_bytes: int
    """The most that one block can ask for."""


class Binary(NamedTuple):
    """A compiled kernel, and what it needs."""

    cubin: bytes
    threads: int
    shared_bytes: int
    tensor_columns: int
    """Of tensor memory, in which sm_100 keeps the sums of products."""
    registers: int
    spilled_bytes: int
    parameter_bytes: tuple[int, ...]


class Count(NamedTuple):
    """The length of an axis, in tiles of `per` rows."""

    axis: Axis
    per: int = 1

    def of(self, rows: Mapping[Rows, int]) -> int:
        length = self.axis if isinstance(self.axis, int) else rows[self.axis]
        return -(-length // self.per)


class Buffer(NamedTuple):
    """A contiguous matrix: an input or output if it has a name, a constant if it has content."""

    rows: Count
    width: int
    dtype: str
    name: str | None = None
    content: bytes | None = None


def is_aligned(width: int, dtype: str) -> bool:
    """Whether kernels rely on such a matrix's address. Slicing rows off it keeps it aligned."""
    return width * np.dtype(dtype).itemsize % ALIGNMENT == 0


class Launch(NamedTuple):
    binary: Binary
    buffers: tuple[int, ...]
    counts: tuple[Count, ...]
    tiles: tuple[tuple[Count, int], ...]
    """For each part of the kernel, its tiles down the rows and across the columns."""

    def blocks(self, rows: Mapping[Rows, int]) -> int:
        return sum(down.of(rows) * across for down, across in self.tiles)

    @property
    def parameter_bytes(self) -> tuple[int, ...]:
        """Addresses, counts, and the two scratch addresses that Triton appends to every kernel."""
        return (8,) * len(self.buffers) + (4,) * len(self.counts) + (8, 8)


class Plan(NamedTuple):
    buffers: tuple[Buffer, ...]
    launches: tuple[Launch, ...]
