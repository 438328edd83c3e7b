"""A plan at fixed row counts. No address reaches a kernel without passing here."""

from collections.abc import Mapping
from typing import Any

import cupy
import numpy as np

from mlpcore.backends.cuda import driver
from mlpcore.backends.cuda.plan import ALIGNMENT, STEP, Buffer, Plan, is_aligned
from mlpcore.backends.dispatch import Array
from mlpcore.backends.graph.nodes import Rows

# Row indices are 32-bit in kernels, and the last tile reaches past the end.
MOST_ROWS = 2**31 - 2**16
_NO_SCRATCH = np.uint64(0), np.uint64(0)


class Workspace:
    """It owns the buffers that have no name. Use it with its card current, in one thread."""

    def __init__(self, plan: Plan, rows: Mapping[Rows, int], card: int) -> None:
        self.plan, self.rows, self.card = plan, rows, card
        if not all(0 < buffer.rows.of(rows) <= MOST_ROWS for buffer in plan.buffers):
            raise ValueError(f"row counts must be from 1 to {MOST_ROWS:,}, not {dict(rows)}")
        self.slots = {b.name: slot for slot, b in enumerate(plan.buffers) if b.name is not None}
        self.inner = {s: self.allocate(b) for s, b in enumerate(plan.buffers) if b.name is None}
        self.step = None
        if STEP in self.slots:
            slot = self.slots.pop(STEP)
            self.step = self.inner[slot] = self.allocate(plan.buffers[slot])
        # CuPy passes a NumPy scalar as exactly its bytes.
        self._addresses = {slot: np.uint64(array.data.ptr) for slot, array in self.inner.items()}
        self._launches = [
            (
                driver.load(launch.binary, card),
                (launch.blocks(rows),),
                launch,
                (*(np.int32(count.of(rows)) for count in launch.counts), *_NO_SCRATCH),
            )
            for launch in plan.launches
        ]

    def allocate(self, buffer: Buffer) -> Array:
        shape = buffer.rows.of(self.rows), buffer.width
        if buffer.content is None:
            return cupy.empty(shape, buffer.dtype)
        return cupy.asarray(np.frombuffer(buffer.content, buffer.dtype).reshape(shape))

    def point(self, name: str, array: Array, written: bool = False) -> Array:
        """Have launches use this array, or a copy if it is strided. Keep what is returned alive."""
        buffer = self.plan.buffers[slot := self.slots[name]]
        shape = buffer.rows.of(self.rows), buffer.width
        if array.dtype != buffer.dtype or array.shape[-2:] != shape or array.ndim > 3:
            raise ValueError(
                f"{name!r} must be {buffer.dtype}{list(shape)}, "
                f"not {array.dtype}{list(array.shape)}"
            )
        if array.data.device_id != self.card:
            raise ValueError(f"{name!r} is on cuda:{array.data.device_id}, not cuda:{self.card}")
        boundary = ALIGNMENT if is_aligned(buffer.width, buffer.dtype) else array.itemsize
        if not array.flags.c_contiguous or array.data.ptr % boundary:
            if written:
                raise ValueError(f"{name!r} is written, so it must be contiguous and aligned")
            array = array.copy(order="C")
        self._addresses[slot] = np.uint64(array.data.ptr)
        return array

    def launch(self, stream: Any = None) -> None:
        """Queue one step, by default on the current stream."""
        addresses = self._addresses
        for function, grid, launch, counts in self._launches:
            arguments = (*[addresses[slot] for slot in launch.buffers], *counts)
            function(grid, (launch.binary.threads,), arguments, launch.binary.shared_bytes, stream)
