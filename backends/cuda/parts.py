"""Cuts a job into parts: runs of its kernels that one block takes a tile through, in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Axis, Node, Rows, node
from mlpcore.backends.graph.schedule import Job, Kernel

# The sides of a product's tile, and the widest row that a block holds when it forms no product.
SMALLEST_SIDE, SIDE, _WIDEST_ROW = 16, 128, 1024
LONG = 8192
"""From this many rows, tall tiles still give every multiprocessor work."""
_MOST_PRODUCTS = 16
_ON_TENSOR_CORES = ("matmul", "sliced_product", "scatter_add")


def span(width: int) -> int:
    """The columns of a tile that holds whole rows. Triton's tiles are powers of two."""
    return 1 if width == 1 else max(SMALLEST_SIDE, _power_of_two(width))


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@dataclass(frozen=True)
class Part:
    axis: Axis
    kernels: tuple[Kernel, ...]
    long: bool
    tiled: bool
    """Whether blocks share out the columns, `SIDE` each. Then there is one kernel."""
    rows: int
    """Of a tile."""
    pipelined: bool = True

    @property
    def across(self) -> int:
        return -(-self.kernels[0].width // SIDE) if self.tiled else 1

    @property
    def warps(self) -> int:
        return 8 if self.rows * _columns(self.kernels, self.tiled) > 4096 else 4

    def smaller(self, overflows: bool) -> list[Part]:
        """The same work in parts that need less; none if this is the least."""
        lowest = self.rows <= (SMALLEST_SIDE if _products(self.kernels) else 1)
        # Weights fill the shared memory, however few the rows are.
        if len(self.kernels) > 1 and (lowest or overflows):
            middle = len(self.kernels) // 2
            halves = self.kernels[:middle], self.kernels[middle:]
            return [_part(self.axis, half, self.long, self.tiled) for half in halves]
        if not lowest:
            return [replace(self, rows=self.rows // 2)]
        return [replace(self, pipelined=False)] if self.pipelined else []


def cut(job: Job, long: Set[Rows]) -> list[Part]:
    """As few parts as may fit a card, with the tiles that would be fastest."""
    is_long = job.rows in long if isinstance(job.rows, Rows) else job.rows >= LONG
    runs: list[tuple[list[Kernel], bool]] = []
    for kernel, tiled in _with_finishing(job.kernels):
        if runs and not tiled and not runs[-1][1] and _can_follow(runs[-1][0], kernel):
            runs[-1][0].append(kernel)
        else:
            runs.append(([kernel], tiled))
    return [_part(job.rows, tuple(run), is_long, tiled) for run, tiled in runs]


def pieces_of(fold: Node) -> Node:
    """A sum or maximum along rows, taken apart for each `SIDE` columns."""
    shape = fold.rows, -(-fold.args[0].width // SIDE)
    return node(fold.op, fold.args, shape, fold.dtype, fold.attr)


def reads(kernel: Kernel) -> list[Node]:
    if kernel.head and kernel.head.op in prim.REDUCTIONS:
        return [pieces_of(kernel.head)]
    return kernel.reads()


def _with_finishing(kernels: Sequence[Kernel]) -> Iterator[tuple[Kernel, bool]]:
    """Each kernel, and whether it is tiled. If so, others follow to finish its row reductions."""
    for kernel in kernels:
        if kernel.width <= (SIDE if _products([kernel]) else _WIDEST_ROW):
            yield kernel, False
            continue
        pieces = {n: pieces_of(n) for n in kernel.stores if n.op in prim.REDUCTIONS}
        stores = [pieces.get(n, n) for n in kernel.stores]
        yield replace(kernel, computes=kernel.computes | set(stores), stores=stores), True
        for fold, piece in pieces.items():
            yield Kernel(piece.width, fold, {fold}, [fold]), False


def _can_follow(run: Sequence[Kernel], kernel: Kernel) -> bool:
    joined = [*run, kernel]
    products = _products(joined)
    if any(product.op == "sliced_product" for product in products):
        return False
    if len(products) > _MOST_PRODUCTS or (products and _columns(joined, False) > SIDE):
        return False
    # Columns are rearranged through memory.
    if kernel.head and kernel.head.op in ("columns", "concat"):
        return all(arg not in earlier.stores for earlier in run for arg in kernel.head.args)
    return True


def _products(kernels: Sequence[Kernel]) -> list[Node]:
    return [k.head for k in kernels if k.head and k.head.op in _ON_TENSOR_CORES]


def _columns(kernels: Sequence[Kernel], tiled: bool) -> int:
    return SIDE if tiled else max(span(kernel.width) for kernel in kernels)


def _part(axis: Axis, kernels: tuple[Kernel, ...], long: bool, tiled: bool) -> Part:
    products = _products(kernels)
    if products and products[0].op == "sliced_product":
        rows = min(SIDE, products[0].attr)
    elif products:
        rows = (64 if long else SMALLEST_SIDE) * (2 if tiled else 1)
    else:
        # A sum of slices reads far more than its tile, so it wants many blocks.
        sums_slices = any(kernel.head and kernel.head.op == "tile_sum" for kernel in kernels)
        values = 512 if sums_slices else 8192 if long else 2048
        rows = min(256, max(1, values // _columns(kernels, tiled)))
        if isinstance(axis, int):
            rows = min(rows, _power_of_two(axis))
    return Part(axis, kernels, long, tiled, rows)
