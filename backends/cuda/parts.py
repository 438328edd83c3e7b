"""Cuts a job into parts: runs of its kernels that one block takes a tile through, in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from mlpcore.backends.cuda import tiling
from mlpcore.backends.cuda.plan import MOST_REGISTERS, Count, stored_as
from mlpcore.backends.cuda.scale import Scale
from mlpcore.backends.cuda.source import Memory
from mlpcore.backends.cuda.tiling import SIDE, SMALLEST_SIDE, WIDEST_ROW, Tiling
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Axis, Node, node
from mlpcore.backends.graph.schedule import COSTLY, FOLDS, Job, Kernel
from mlpcore.backends.locks import cached_property

# Compile time grows faster than a kernel's length, and so does the risk that registers spill.
_LONGEST = 12_000
_PRODUCTS = tiling.PRODUCTS | {"scatter_add"}
# A sum of slices reads far more than its tile, so it wants many blocks.
_SUMMED_VALUES = 256
_MOST_HELD_BYTES = 120 << 10  # nearly all of a block's registers
_TRANSPOSED_WHOLE = tiling.TRANSPOSED.columns or 0


@dataclass(eq=False)
class Finishing(Kernel):
    """Its head is a reduction along rows, of which other blocks each left a piece."""

    pieces: Node = field(kw_only=True)

    def reads(self) -> list[Node]:
        return [self.pieces]


@dataclass(frozen=True)
class Part:
    axis: Axis
    kernels: tuple[Kernel, ...]
    scale: Scale
    precision: str
    tiling: Tiling

    @classmethod
    def of(cls, axis: Axis, kernels: Sequence[Kernel], scale: Scale, precision: str) -> Part:
        """With the fastest tile. Several kernels need whole rows, unless they are a vector's."""
        heads = {kernel.head.op for kernel in kernels if kernel.head}
        width = _widest(kernels, scale)
        if products := _on_tensor_cores(kernels, scale):
            crowding = max((_crowding(k) for k in kernels if k.width > 64), default=0)
            crowding += 8 * max(0, len(products) - 2)  # results wait for the backward pass
            tiles = (tiling.of_product(n, scale, precision, crowding) for n in products)
            chosen = min(tiles, key=lambda tile: (tile.rows, tile.registers))
            chosen = chosen if len(kernels) == 1 else chosen._replace(columns=None)
        elif len(kernels) == 1 and "transpose" in heads and width > _TRANSPOSED_WHOLE:
            chosen = tiling.TRANSPOSED
        elif _recombines(kernels):
            chosen = tiling.RECOMBINING
        elif _is_vector_work(axis, kernels):
            chosen = tiling.VECTOR
        else:
            values = _SUMMED_VALUES if "tile_sum" in heads else None
            # One block finishes a row, however many pieces it has.
            width = min(width, WIDEST_ROW) if heads & prim.REDUCTIONS else width
            chosen = tiling.of_sweep(axis, width, scale, values)
        return cls(axis, tuple(kernels), scale, precision, chosen)

    @property
    def across(self) -> int:
        return -(-self.kernels[0].width // self.tiling.columns) if self.tiling.columns else 1

    @property
    def blocks(self) -> Count:
        return Count(self.axis, self.tiling.rows, self.across)

    @property
    def products(self) -> list[Node]:
        return _on_tensor_cores(self.kernels, self.scale)

    @cached_property
    def fetches_weights_first(self) -> bool:
        """A low tile's time is that of its trips to memory, so they start together if they fit."""
        heads = (k.head for k in self.kernels if k.head and k.head.op == "matmul")
        size = sum(
            tiling.span(n.args[0].width) * tiling.span(n.width) * stored_as(weight.dtype).itemsize
            for n in heads
            for weight in n.args[1:]
        )
        return self.tiling.rows < tiling.TALL and size <= _MOST_HELD_BYTES

    def halves(self) -> list[Part]:
        """Of a part that has several kernels."""
        middle = len(self.kernels) // 2
        halves = self.kernels[:middle], self.kernels[middle:]
        return [Part.of(self.axis, half, self.scale, self.precision) for half in halves]

    def smaller(self, overflows: bool) -> list[Part]:
        """The same work in parts that need less; none if this is the least."""
        rows, _, depth, warps, stages, registers = tile = self.tiling
        lowest = rows <= (SMALLEST_SIDE if self.products else 1)
        if registers < MOST_REGISTERS and not overflows:
            return [replace(self, tiling=tile._replace(registers=MOST_REGISTERS))]
        # Weights fill the shared memory, and a lower tile of a product has no fewer registers.
        is_chain = len(self.products) > 1
        if len(self.kernels) > 1 and not tile.columns and (lowest or overflows or is_chain):
            return self.halves()
        if depth > 32:
            return [replace(self, tiling=tile._replace(depth=depth // 2))]
        if not lowest:
            return [replace(self, tiling=tile._replace(rows=rows // 2, warps=min(warps, 4)))]
        least = tile._replace(depth=SMALLEST_SIDE, stages=1)
        return [replace(self, tiling=least)] if stages > 1 else []


def cut(job: Job, scale: Scale, precision: str, memory: Memory) -> list[Part]:
    """As few parts as may fit a card, in an order in which they can run."""
    parts: list[Part] = []
    for alone in _with_finishing(job, scale, precision):
        (kernel,) = alone.kernels
        awaited = (i for i, p in enumerate(parts) if memory.must_follow([kernel], p.kernels))
        for index in range(max(awaited, default=0), len(parts)):
            if _can_join(parts[index], alone):
                parts[index] = Part.of(job.rows, (*parts[index].kernels, kernel), scale, precision)
                break
        else:
            parts.append(alone)
    return parts


def _with_finishing(job: Job, scale: Scale, precision: str) -> Iterator[Part]:
    """A part for each kernel. If blocks share its columns, others finish its row reductions."""
    for kernel in job.kernels:
        part = Part.of(job.rows, [kernel], scale, precision)
        pieces = {
            n: node(n.op, n.args, (n.rows, part.across), n.dtype, n.attr)
            for n in kernel.stores
            if n.op in prim.REDUCTIONS and part.across > 1
        }
        stores = [pieces.get(n, n) for n in kernel.stores]
        kernel = replace(kernel, computes=kernel.computes | set(stores), stores=stores)
        yield replace(part, kernels=(kernel,))
        for fold, piece in pieces.items():
            finishing = Finishing(piece.width, fold, {fold}, [fold], pieces=piece)
            yield Part.of(job.rows, [finishing], scale, precision)


def _can_join(part: Part, following: Part) -> bool:
    (kernel,), joined = following.kernels, (*part.kernels, *following.kernels)
    if part.axis == 1 and kernel.width != part.kernels[0].width:
        return False  # one block would take a network's vectors one after another
    if part.tiling.columns or following.tiling.columns:
        return _is_vector_work(part.axis, joined)
    products, width = _on_tensor_cores(joined, part.scale), _widest(joined, part.scale)
    if any(map(tiling.sums_over_rows, following.products)):
        return False
    if width > (SIDE if products else WIDEST_ROW):
        return False
    if products and sum(map(_length, joined)) > _LONGEST:
        return False
    if kernel.head and kernel.head.op in ("tile_sum", "transpose"):
        return False
    if following.products and any(map(tiling.sums_over_rows, part.products)):
        return False
    # Columns are rearranged through memory.
    moves_columns = kernel.head and kernel.head.op in ("columns", "concat")
    stored = {n for earlier in part.kernels for n in earlier.stores}
    return not (kernel.head and moves_columns and stored.intersection(kernel.head.args))


def side_reads(kernel: Kernel) -> list[Node]:
    """What it reads beside its head's operands."""
    operands = kernel.head.args if kernel.head else ()
    return [n for n in kernel.reads() if n not in operands]


def _crowding(kernel: Kernel) -> int:
    """Its operations. A matrix among its side reads counts as four."""
    matrices = [n for n in side_reads(kernel) if 1 not in n.shape]
    return len(kernel.computes) + 4 * len(matrices)


def _length(kernel: Kernel) -> int:
    """About twice the instructions of a thread, in a tall tile."""
    columns = tiling.span(kernel.width)
    length = columns * sum(
        20 if n.op in COSTLY else 1 + 3 * (n.op in FOLDS) for n in kernel.computes
    )
    if kernel.head and kernel.head.op == "matmul":
        inner = tiling.span(min(SIDE, kernel.head.args[0].width))
        length += inner * (10 + columns // 16)
    return length


def _is_vector_work(axis: Axis, kernels: Sequence[Kernel]) -> bool:
    """Whether each column of one wide row can be worked out apart."""
    heads = {kernel.head.op for kernel in kernels if kernel.head}
    is_wide = kernels[0].width > (tiling.VECTOR.columns or 0)
    return axis == 1 and is_wide and heads <= {"combine"}


def _recombines(kernels: Sequence[Kernel]) -> bool:
    """Whether they are sweeps that add up partial sums, and could take each column apart."""
    ops, width = {n.op for kernel in kernels for n in kernel.computes}, kernels[0].width
    if "combine" not in ops or ops & prim.REDUCTIONS or width <= (tiling.RECOMBINING.columns or 0):
        return False
    return all(kernel.head is None and kernel.width == width for kernel in kernels)


def _on_tensor_cores(kernels: Sequence[Kernel], scale: Scale) -> list[Node]:
    heads = (kernel.head for kernel in kernels if kernel.head)
    return [n for n in heads if n.op in _PRODUCTS and not tiling.is_thin(n, scale)]


def _widest(kernels: Sequence[Kernel], scale: Scale) -> int:
    heads = (kernel.head for kernel in kernels if kernel.head)
    summed = (n.args[0].width for n in heads if tiling.is_thin(n, scale))
    return max([*summed, *(kernel.width for kernel in kernels)])
