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
Places = Sequence[tuple[Int, Mask]]
"""The first column and the mask of each vector."""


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
        self._guard = next((n.args[0] for n in self.plain if self._is_guarded_update(n)), None)

    def _is_guarded_update(self, n: Node) -> bool:
        """Whether an input is replaced on a condition for each element, which will seldom fail."""
        if n.op != "where" or n not in self.tile.layout.buffers:
            return False
        guard, _, old = n.args
        is_in_place = old.op == "input" and old.attr == self.tile.layout.buffers[n].name
        return is_in_place and guard in self.kernel.computes

    @contextmanager
    def reductions(self) -> Iterator[None]:
        """Start the kernel's reductions, and finish them once every element has been written."""
        tile, f = self.tile, self.f
        for node in self.folds:
            if node.op == "partial":
                with tile.count(0, tile.rows, GRAIN) as row:
                    for column, _ in tile.columns(tile.lanes):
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
        for case in self._cases(values, row, places):
            self._evaluate(self.steps, case, row, places)
            self._store(case, row, places)
            for node in self.folds:
                self._fold_panel(node, case[node.args[0]], row, places, width)
        if shared is not None:
            same = (n for n in values if n.rows == 1 and n not in self.kernel.computes)
            shared.update({n: values[n] for n in same})

    def _cases(self, values: Vectors, row: Int, places: Places) -> Iterator[Vectors]:
        """What is known in each branch. Where the guard holds in every lane, nothing is blended."""
        if self._guard is None:
            yield values
            return
        f, true = self.f, ir.splat(self.tile.lanes, "i1", True)
        self._evaluate(self.steps[: self.steps.index(self._guard) + 1], values, row, places)
        held = (
            holds if mask is None else f.select(mask, holds, true)
            for holds, (_, mask) in zip(values[self._guard], places, strict=True)
        )
        for is_usual in f.either(f.across("and", reduce(partial(f.binary, "and"), held))):
            if is_usual:
                yield values | {self._guard: [true] * len(places)}
            else:  # old values are loaded again, so that they need not hold registers
                yield {n: vectors for n, vectors in values.items() if n in self.kernel.computes}

    def _fold_panel(
        self, node: Node, terms: Sequence[Value], row: Int, places: Places, width: int
    ) -> None:
        tile, f = self.tile, self.f
        if node.op == "partial":
            for term, (column, _) in zip(terms, places, strict=True):
                pointer, mask = tile.address(node, row, column), self._partial_mask
                tile.store(fold(f, node, tile.load(node.dtype, pointer, mask), term), pointer, mask)
            return
        if node in self.running and set(terms) == {neutral(node, tile.lanes)}:
            return
        masked = [self._masked(node, t, mask) for t, (_, mask) in zip(terms, places, strict=True)]
        # Panel by panel, so that a sweep gives the bits that a product's epilogue does.
        size, folded = tile.blocking.panel_vectors, partial(reduce, partial(fold, f, node))
        totals = [folded(masked[i : i + size]) for i in range(0, len(masked), size)]
        if node in self.running:
            pointer = self._running(node, row)
            tile.store(folded([tile.load(node.dtype, pointer), *totals]), pointer)
        else:
            f.store(fold_lanes(f, node, totals[0], min(width, tile.lanes)), tile.address(node, row))

    def write_column(self, row: Int) -> None:
        """In a kernel one column wide, a vector of rows."""
        tile, f = self.tile, self.f
        mask = tile.mask(tile.rows if row == 0 else f.binary("sub", tile.rows, row))
        values: Vectors = {}
        self._evaluate(self.steps, values, row, [(0, mask)], down=True)
        self._store(values, row, [(0, mask)])
        for node in self.folds:
            part = fold_lanes(
                f, node, self._masked(node, values[node.args[0]][0], mask), tile.lanes
            )
            pointer = tile.address(node, row)
            f.store(fold(f, node, f.load(part.type, pointer), part), pointer)

    def _masked(self, node: Node, term: Value, mask: Mask) -> Value:
        return term if mask is None else self.f.select(mask, term, neutral(node, term.lanes))

    def _evaluate(
        self, steps: list[Node], values: Vectors, row: Int, places: Places, down: bool = False
    ) -> None:
        for node in (n for n in steps if n not in values):
            if node in self.kernel.computes:
                operands = [values[arg] for arg in node.args]
                values[node] = arithmetic.compute(self.f, node, operands, self.tile.layout.target)
            elif node.width == 1:
                values[node] = [self._fetch(node, row, *places[0], down)] * len(places)
            else:
                values[node] = [self._fetch(node, row, *place, down) for place in places]

    def _store(self, values: Vectors, row: Int, places: Places) -> None:
        """Only once every value is computed: an update may overwrite what another reads."""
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
