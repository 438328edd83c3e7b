"""A plan's buffers at fixed row counts. No address reaches a kernel without passing here."""

from collections.abc import Mapping
from typing import Any

import cupy
import numpy as np

from mlpcore.backends.cuda.plan import ALIGNMENT, STEP, Buffer, Plan, is_aligned, stored_as
from mlpcore.backends.dispatch import Array
from mlpcore.backends.graph.nodes import Rows

# Row indices are 32-bit in kernels, and the last tile reaches past the end.
MOST_ROWS = 2**31 - 2**16


class Workspace:
    """It owns the buffers that have no name. Use it with its card current, in one thread."""

    def __init__(self, plan: Plan, rows: Mapping[Rows, int], card: int) -> None:
        self.plan, self.rows, self.card = plan, rows, card
        if not all(0 < buffer.rows.of(rows) <= MOST_ROWS for buffer in plan.buffers):
            raise ValueError(f"row counts must be from 1 to {MOST_ROWS:,}, not {dict(rows)}")
        self.slots = {b.name: slot for slot, b in enumerate(plan.buffers) if b.name is not None}
        self.step_slot = self.slots.pop(STEP, None)
        self.inner = {s: self.allocate(b) for s, b in enumerate(plan.buffers) if b.name is None}
        self._needs: dict[str, tuple[tuple[int, int], np.dtype[Any], int]] = {}
        self.addresses = np.zeros(len(plan.buffers), np.uint64)
        """Launches read it as they are queued."""
        for slot, array in self.inner.items():
            self.addresses[slot] = array.data.ptr

    def shape_of(self, buffer: Buffer) -> tuple[int, int]:
        return buffer.rows.of(self.rows), buffer.width

    def allocate(self, buffer: Buffer) -> Array:
        shape = self.shape_of(buffer)
        if buffer.content is None:
            return cupy.empty(shape, stored_as(buffer.dtype))
        return cupy.asarray(np.frombuffer(buffer.content, buffer.dtype).reshape(shape))

    def _work_out_needs(self, name: str) -> tuple[tuple[int, int], np.dtype[Any], int]:
        """An array's shape and dtype, and what its address must be a multiple of."""
        buffer = self.plan.buffers[self.slots[name]]
        dtype = np.dtype(buffer.dtype)
        boundary = ALIGNMENT if is_aligned(buffer.width, buffer.dtype) else dtype.itemsize
        return self._needs.setdefault(name, (self.shape_of(buffer), dtype, boundary))

    def point(self, name: str, array: Array, written: bool = False) -> Array:
        """Have launches use this array, or a copy if it is strided. Keep what is returned alive."""
        shape, dtype, boundary = self._needs.get(name) or self._work_out_needs(name)
        if array.dtype != dtype or array.shape[-2:] != shape or array.ndim > 3:
            raise ValueError(
                f"{name!r} must be {dtype}{list(shape)}, not {array.dtype}{list(array.shape)}"
            )
        if array.data.device_id != self.card:
            raise ValueError(f"{name!r} is on cuda:{array.data.device_id}, not cuda:{self.card}")
        if not array.flags.c_contiguous or array.data.ptr % boundary:
            if written:
                raise ValueError(f"{name!r} is written, so it must be contiguous and aligned")
            array = array.copy(order="C")
        self.addresses[self.slots[name]] = array.data.ptr
        return array
