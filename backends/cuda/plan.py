"""The launch plan: plain data that says what to allocate and which kernels to launch on it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mlpcore.backends.graph.nodes import Axis, Rows

STEP = "cuda/step"
"""The buffer that counts steps on the card, so that one captured graph serves them all."""
ALIGNMENT = 16
MOST_REGISTERS = 255
"""Of a thread, on every card."""


class Card(NamedTuple):
    capability: int
    """90 for sm_90."""
    shared_bytes: int
    """The most that one block can ask for."""

    @property
    def is_tested(self) -> bool:
        """Kernels have passed on sm_90. Later cards form products with other instructions."""
        return self.capability <= 90

    @property
    def overlaps_launches(self) -> bool:
        """Whether a kernel can be started early, to wait on the card for the one before it."""
        return self.capability >= 90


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
    """The tiles of `per` rows down an axis, times those `across` the columns."""

    axis: Axis
    per: int = 1
    across: int = 1

    def of(self, rows: Mapping[Rows, int]) -> int:
        length = self.axis if isinstance(self.axis, int) else rows[self.axis]
        return -(-length // self.per) * self.across


class Buffer(NamedTuple):
    """A contiguous matrix: an input or output if it has a name, a constant if it has content."""

    rows: Count
    width: int
    dtype: str
    name: str | None = None
    content: bytes | None = None


def stored_as(dtype: str) -> np.dtype[Any]:
    """NumPy has no bfloat16."""
    return np.dtype("uint16" if dtype == "bfloat16" else dtype)


def is_aligned(width: int, dtype: str) -> bool:
    """Whether kernels rely on such a matrix's address. Slicing rows off it keeps it aligned."""
    return width * stored_as(dtype).itemsize % ALIGNMENT == 0


class Launch(NamedTuple):
    binary: Binary
    buffers: tuple[int, ...]
    counts: tuple[Count, ...]
    parts: tuple[Count, ...]
    """The blocks of each part of the kernel."""

    def blocks(self, rows: Mapping[Rows, int]) -> int:
        return sum(part.of(rows) for part in self.parts)


class Plan(NamedTuple):
    buffers: tuple[Buffer, ...]
    setup: tuple[Launch, ...]
    """They need to run only once, until the inputs that were said to stand have changed."""
    launches: tuple[Launch, ...]
    for_team: bool
    """Whether a launch serves several sets of buffers, whose addresses it takes as a table."""
