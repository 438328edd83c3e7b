"""Where each stored value of a schedule lives, and how large the tiles of rows are."""

import sys
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from mlpcore.backends.cpu.claims import claims
from mlpcore.backends.cpu.host import Target
from mlpcore.backends.cpu.ir import Function, Int, Module
from mlpcore.backends.graph.nodes import Axis, Node
from mlpcore.backends.graph.primitives import FLOATS
from mlpcore.backends.graph.schedule import GRAIN, Job, Kernel, Schedule

LINE_BYTES = 64
BLOCK_ROWS = 6
STRIP_VECTORS = 4
LARGEST_TILE = 192
FIXED_TILE = 128
_MOST_LANES = 16
# Each reads all the indices, so their number must not grow with the table.
_MOST_SCATTERING_TILES = 256


def itemsize(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def weight_bytes(product: Node) -> int:
    return product.width * product.args[0].width * itemsize(product.dtype)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def fixed_tiles(f: Function, rows: Int) -> Int:
    """The tile count where it must not depend on the threads: even, for their balance, or 1."""
    return f.least(f.times(f.over_up(rows, 2 * FIXED_TILE), 2), f.over_up(rows, GRAIN))


def padded_stride(width: int, dtype: str) -> int:
    """Elements from row to row: whole cache lines, and never so regular as to share cache sets."""
    if width <= 4:
        return width
    line = LINE_BYTES // itemsize(dtype)
    stride = round_up(width, line)
    return stride + line if stride % (8 * line) == 0 else stride


@dataclass(frozen=True)
class Blocking:
    """How a loop over `width` columns is cut into vectors, and panels of several vectors."""

    width: int
    lanes: int
    panel_vectors: int

    @classmethod
    def of(cls, width: int, dtype: str, target: Target) -> "Blocking":
        lanes = target.vector_bits // (8 * max(4, itemsize(dtype)))
        # A block's sums take three quarters of the registers.
        return cls(width, lanes, target.registers * 3 // 4 // BLOCK_ROWS)

    @property
    def panel(self) -> int:
        return self.lanes * self.panel_vectors

    @property
    def vectors(self) -> int:
        return -(-self.width // self.lanes)

    @property
    def depth(self) -> int:
        """In a narrow A·Bᵀ, the terms of each sum that share a vector, so that no lane idles."""
        return 1 << max(0, (self.lanes // self.width).bit_length() - 1)


@dataclass(frozen=True)
class Buffer:
    """Memory outside the tile. Its address is in the frame."""

    name: str | None
    """The input or output that it is, if any."""
    rows: Axis
    width: int
    dtype: str
    stride: int
    grain: int = 1
    """The rows of the axis that one of its rows stands for."""
    tile_rows: int = 0
    """If not 0, it has this many rows for each of the axis's `fixed_tiles`."""

    def shape(self, length: int) -> tuple[int, int]:
        if self.tile_rows:
            return cast(int, fixed_tiles(Function(Module()), length)) * self.tile_rows, self.width
        return -(-length // self.grain), self.width


class ColumnJob(Job):
    """One product on all the rows. Its tiles are strips of columns, which count as their rows."""


@dataclass(eq=False)
class RowSums(Kernel):
    """Moved out of a product. They keep the vectors of its dtype, and so their order."""

    dtype: str = field(kw_only=True)


def blocking_of(kernel: Kernel, target: Target) -> Blocking:
    if isinstance(kernel, RowSums):
        dtype = kernel.dtype
    elif kernel.head:
        dtype = kernel.head.dtype
    else:
        dtype = max({n.dtype for n in kernel.computes} & set(FLOATS), default="float32")
    return Blocking.of(kernel.width, dtype, target)


@dataclass
class Tiling:
    grain: int
    """Tiles start at multiples of this many rows."""
    fine_grain: int
    """Or of this many, where each thread has just one: then even shares matter most."""
    rows: int
    scratch_bytes: int
    fixed: bool


class Layout:
    def __init__(self, planned: Schedule, padded: frozenset[str], target: Target) -> None:
        self.target = target
        self.buffers: dict[Node, Buffer] = {}
        self.offsets: dict[Node | tuple[Kernel, Node], int] = {}
        """Bytes into a thread's scratch, for values that never leave their tile."""
        self._padded = padded
        self._reads = {kernel: kernel.reads() for _, kernel in planned.kernels()}
        readers: dict[Node, set[Job]] = defaultdict(set)
        for job, kernel in planned.kernels():
            for read in self._reads[kernel]:
                readers[read].add(job)
                if read.op == "input":
                    self.buffers[read] = self._buffer(read, read.attr)
        names = {result: name for name, result in planned.outputs.items()}
        for job, kernel in planned.kernels():
            for stored in kernel.stores:
                if stored in names or readers[stored] != {job}:
                    self.buffers[stored] = self._buffer(stored, names.get(stored))
        self.claims = claims(planned, self.buffers)
        self.tilings = {job: self._tiling(job) for job in planned.jobs}

    def stride(self, node: Node) -> int:
        if node in self.buffers:
            return self.buffers[node].stride
        return padded_stride(node.width, node.dtype)

    def _buffer(self, node: Node, name: str | None) -> Buffer:
        rows, width = node.shape
        if node.op == "panels":
            assert isinstance(rows, int)
            blocking = Blocking.of(rows, node.dtype, self.target)
            size = blocking.vectors * blocking.lanes * -(-width // blocking.depth)
            return Buffer(None, 1, size, node.dtype, size)
        if node.op == "partial" and width > 1:
            # Whole vectors: each row adds to them, and a masked store cannot be read back at once.
            width = round_up(width, _MOST_LANES)
        stride = padded_stride(width, node.dtype) if name in self._padded or not name else width
        if node.op == "tile_product":
            return Buffer(None, rows, width, node.dtype, stride, tile_rows=node.args[0].width)
        return Buffer(name, rows, width, node.dtype, stride, GRAIN if node.op == "partial" else 1)

    def _tiling(self, job: Job) -> Tiling:
        if isinstance(job, ColumnJob):
            (kernel,) = job.kernels
            strip = STRIP_VECTORS * blocking_of(kernel, self.target).lanes
            return Tiling(strip, strip, round_up(kernel.width, strip), 0, False)
        starts, row_bytes = self._share_scratch(job)
        stored = {n.op for kernel in job.kernels for n in kernel.stores}
        grain = GRAIN if stored & {"partial", "panels"} else 2 * BLOCK_ROWS
        products = [k.head for k in job.kernels if k.head and k.head.op == "matmul"]
        streamed = sum(
            n.args[1].width * n.args[1].rows * itemsize(n.dtype)
            if isinstance(n.args[1].rows, int)
            else self.target.l2_bytes
            for n in products
        )
        # Weights that stay in the second cache allow a tile that stays in the first. Otherwise
        # each tile fetches them all, and should be as large as the second cache has room for.
        near = streamed <= self.target.l2_bytes // 2
        room = self.target.l1_bytes * 2 // 3 if near else self.target.l2_bytes * 3 // 4
        rows = min(LARGEST_TILE, max(48 if near else 96, room // max(1, row_bytes) // 48 * 48))
        if not near and grain != GRAIN:
            grain = BLOCK_ROWS  # the products are wide, so even shares matter more than tall blocks
        if fixed := "tile_product" in stored:
            grain, rows = GRAIN, FIXED_TILE
        if isinstance(job.rows, int):
            if "scatter_add" in stored:
                rows = max(rows, round_up(job.rows // _MOST_SCATTERING_TILES, 48))
            rows = min(rows, round_up(job.rows, grain))
        for key, start in starts.items():
            self.offsets[key] = start * rows
        return Tiling(grain, grain if grain == GRAIN else 2, rows, row_bytes * rows, fixed)

    def _share_scratch(self, job: Job) -> tuple[dict[Node | tuple[Kernel, Node], int], int]:
        """Places, in bytes for one row, which are reused after their last reader."""
        last_read = {read: i for i, k in enumerate(job.kernels) for read in self._reads[k]}
        starts: dict[Node | tuple[Kernel, Node], int] = {}
        space, ending = _Space(), defaultdict[int, list[tuple[int, int]]](list)
        for i, kernel in enumerate(job.kernels):
            needs: list[tuple[Node | tuple[Kernel, Node], int, int]] = []
            for n in kernel.stores:
                if n not in self.buffers:
                    needs.append((n, self.stride(n) * itemsize(n.dtype), last_read[n]))
                if n.op in ("sum", "max"):
                    needs.append(((kernel, n), 2 * LINE_BYTES, i))  # one running vector a row
            for key, size, until in needs:
                size = round_up(size, 16)
                starts[key] = space.take(size)
                ending[until].append((starts[key], starts[key] + size))
            for span in ending.pop(i, ()):
                space.release(*span)
        return starts, space.peak


class _Space:
    """Hands out spans of addresses, each from the first gap that fits."""

    def __init__(self) -> None:
        self._gaps = [(0, sys.maxsize)]
        self.peak = 0

    def take(self, size: int) -> int:
        at = next(i for i, (start, end) in enumerate(self._gaps) if end - start >= size)
        start, end = self._gaps[at]
        self._gaps[at : at + 1] = [(start + size, end)] if start + size < end else []
        self.peak = max(self.peak, start + size)
        return start

    def release(self, start: int, end: int) -> None:
        at = bisect_left(self._gaps, (start, end))
        if self._gaps[at][0] == end:
            end = self._gaps.pop(at)[1]
        if at and self._gaps[at - 1][1] == start:
            start = self._gaps.pop(at := at - 1)[0]
        self._gaps.insert(at, (start, end))
