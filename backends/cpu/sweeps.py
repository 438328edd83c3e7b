"""A kernel's elementwise work and reductions: the epilogue of a product, or a loop of its own."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from mlpcore.backends.cpu import arithmetic, ir
from mlpcore.backends.cpu.expansions import EXPANSIONS
from mlpcore.backends.cpu.ir import Function, Int, Value
from mlpcore.backends.cpu.layout import fixed_tiles
from mlpcore.backends.cpu.tile import Mask, Tile
from mlpcore.backends.graph.nodes import Node, ordered
from mlpcore.backends.graph.primitives import FLOATS
from mlpcore.backends.graph.schedule import COSTLY, FOLDS, GRAIN, Kernel

Vectors = dict[Node, Sequence[Value]]


def cost(kernel: Kernel) -> int:
    """Roughly the instructions that a kernel spends on each vector, apart from a product."""
    weights = (20 if n.op in EXPANSIONS else 4 if n.op in COSTLY else 1 for n in kernel.computes)
    return sum(weights) + len(kernel.stores)


def fold_kind(node: Node) -> str:
    kind: str = node.attr if node.op in ("partial", "combine") else node.op
    return kind


def neutral(node: Node, lanes: int, scalar: str | None = None) -> Value:
    lowest = -math.inf if node.dtype in FLOATS else -(2**63)
    start = 0 if fold_kind(node) == "sum" else lowest
    return ir.splat(lanes, scalar or ir.SCALARS[node.dtype], start)


def fold(f: Function, node: Node, a: Value, b: Value) -> Value:
    if fold_kind(node) == "max":
        return arithmetic.larger(f, a, b)
    return f.binary("fadd" if node.dtype in FLOATS else "add", a, b)


def fold_lanes(f: Function, node: Node, x: Value, used: int) -> Value:
    """The scalar that the first `used` lanes reduce to. The other lanes must be neutral."""
    half = 1 << (used - 1).bit_length()
    while half := half // 2:
        x = fold(f, node, f.shuffle(x, x, range(half)), f.shuffle(x, x, range(half, 2 * half)))
    return f.let(x.scalar, f"extractelement {x}, i32 0")


class Epilogue:
    """Writes the work that a kernel does on each element."""

    def __init__(self, tile: Tile) -> None:
        self.tile, self.f, self.kernel = tile, tile.f, tile.kernel
        computes, head = self.kernel.computes, self.kernel.head
        self.steps = [
            n
            for n in ordered(self.kernel.stores, lambda n: n is head or n not in computes)
            if n is not head and not (n in computes and n.op in FOLDS)
        ]
        self.folds = [n for n in self.kernel.stores if n.op in FOLDS]
        self.plain = [n for n in self.kernel.stores if n.op not in FOLDS]
        self._partial_mask = tile.mask(1) if self.kernel.width == 1 else None
        # A row of several panels is reduced through a running vector in memory.
        several = self.kernel.width > tile.blocking.panel
        self.running = [n for n in self.folds if n.op != "partial" and several]

    @contextmanager
    def reductions(self) -> Iterator[None]:
        """Start the kernel's reductions, and finish them once every element has been written."""
        tile, f = self.tile, self.f
        for node in self.folds:
            if node.op == "partial":
                with tile.count(0, tile.rows, GRAIN) as row:
                    for column, _ in tile.pieces(node.width, tile.lanes):
                        pointer = tile.address(node, row, column)
                        tile.store(neutral(node, tile.lanes), pointer, self._partial_mask)
        for node in self.running:
            with tile.count(0, tile.rows) as row:
                tile.store(neutral(node, tile.lanes), self._running(node, row))
        yield
        for node in self.running:
            with tile.count(0, tile.rows) as row:
                lanes = tile.load(node.dtype, self._running(node, row))
                f.store(fold_lanes(f, node, lanes, tile.lanes), tile.address(node, row))

    def _running(self, node: Node, row: Int) -> Value:
        type_ = ir.vector_type(self.tile.lanes, ir.SCALARS[node.dtype])
        return self.f.offset(self.tile.operand((self.kernel, node)), type_, row)

    def write_panel(
        self,
        row: Int,
        column: Int,
        width: int,
        products: Sequence[Value] = (),
        shared: Vectors | None = None,
    ) -> None:
        """One row of one panel. `shared` carries loads that are the same for the next row."""
        tile, f = self.tile, self.f
        places = [(f.add(column, j), tile.mask(width - j)) for j in range(0, width, tile.lanes)]
        values = dict(shared or {})
        if self.kernel.head is not None:
            values[self.kernel.head] = products[: len(places)]
        self._evaluate(values, row, places, down=False)
        if shared is not None:
            same = (n for n in self.steps if n.rows == 1 and n not in self.kernel.computes)
            shared.update({n: values[n] for n in same})
        for node in self.folds:
            terms = list(zip(values[node.args[0]], places, strict=True))
            if node.op == "partial":
                for term, (at, _) in terms:
                    pointer, mask = tile.address(node, row, at), self._partial_mask
                    total = fold(f, node, tile.load(node.dtype, pointer, mask), term)
                    tile.store(total, pointer, mask)
                continue
            masked = [self._masked(node, term, mask) for term, (_, mask) in terms]
            total = reduce(partial(fold, f, node), masked)
            if node in self.running:
                pointer = self._running(node, row)
                tile.store(fold(f, node, tile.load(node.dtype, pointer), total), pointer)
            else:
                f.store(fold_lanes(f, node, total, min(width, tile.lanes)), tile.address(node, row))

    def write_column(self, row: Int) -> None:
        """In a kernel one column wide, a vector of rows."""
        tile, f = self.tile, self.f
        mask = tile.mask(tile.rows if row == 0 else f.binary("sub", tile.rows, row))
        values: Vectors = {}
        self._evaluate(values, row, [(0, mask)], down=True)
        for node in self.folds:
            part = fold_lanes(
                f, node, self._masked(node, values[node.args[0]][0], mask), tile.lanes
            )
            pointer = tile.address(node, row)
            f.store(fold(f, node, f.load(part.type, pointer), part), pointer)

    def _masked(self, node: Node, term: Value, mask: Mask) -> Value:
        return term if mask is None else self.f.select(mask, term, neutral(node, term.lanes))

    def _evaluate(
        self, values: Vectors, row: Int, places: Sequence[tuple[Int, Mask]], down: bool
    ) -> None:
        """Compute every value before any is stored: an update may overwrite what it reads."""
        for node in self.steps:
            if node in self.kernel.computes:
                operands = [values[arg] for arg in node.args]
                values[node] = arithmetic.compute(self.f, node, operands, self.tile.layout.target)
            elif node not in values and node.width == 1:
                values[node] = [self._fetch(node, row, *places[0], down)] * len(places)
            elif node not in values:
                values[node] = [self._fetch(node, row, *place, down) for place in places]
        for node in self.plain:
            for value, (column, mask) in zip(values[node], places, strict=True):
                self.tile.store(value, self.tile.address(node, row, column), mask)

    def _fetch(self, node: Node, row: Int, column: Int, mask: Mask, down: bool) -> Value:
        tile, f = self.tile, self.f
        along_lanes = (node.rows if down else node.width) != 1
        if node.op == "constant":
            return ir.splat(tile.lanes, ir.SCALARS[node.dtype], node.attr)
        if node.op == "row_count":
            return f.spread(tile.operand(node.attr), tile.lanes)
        if node.op in ("row_index", "column_index"):
            first = f.add(tile.start, row) if node.op == "row_index" else column
            first = first if node.shape != (1, 1) else 0
            index = f.spread(f.convert("trunc", ir.typed(first), "i32"), tile.lanes)
            steps = ir.integers("i32", [lane * along_lanes for lane in range(tile.lanes)])
            return f.binary("add", index, steps)
        pointer = tile.address(node, row, column if node.width != 1 else 0)
        if along_lanes:
            return tile.load(node.dtype, pointer, mask)
        return tile.load_spread(node.dtype, pointer)


def write_sweep(tile: Tile) -> None:
    epilogue = Epilogue(tile)
    with epilogue.reductions():
        if tile.kernel.width == 1:
            with tile.count(0, tile.rows, tile.lanes) as row:
                epilogue.write_column(row)
        else:
            # With no sums in the registers, twice as many vectors can hide each other's latency.
            with tile.count(0, tile.rows) as row:
                for column, width in tile.pieces(tile.kernel.width, 2 * tile.blocking.panel):
                    epilogue.write_panel(row, column, width)


def write_tile_sum(tile: Tile, node: Node) -> None:
    """Add up the tiles' products, in order, and go on with the epilogue."""
    f, (products,) = tile.f, node.args
    epilogue, count = Epilogue(tile), fixed_tiles(f, tile.length(products.rows))
    with epilogue.reductions(), tile.count(0, tile.rows) as row:
        for column, width in tile.pieces(node.width, tile.blocking.panel):
            firsts = range(0, width, tile.lanes)
            sums = [ir.splat(tile.lanes, ir.SCALARS[node.dtype], 0)] * len(firsts)
            with f.loop(0, count, carried=sums) as number:
                at = f.add(f.times(number, tile.length(node.rows)), f.add(tile.start, row))
                for i, j in enumerate(firsts):
                    pointer = tile.anywhere(products, at, f.add(column, j))
                    term = tile.load(node.dtype, pointer, tile.mask(width - j))
                    sums[i] = f.binary("fadd", sums[i], term)
            epilogue.write_panel(row, column, width, sums)
