"""Matrix products: blocks of sums held in registers, each followed by the kernel's epilogue."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from mlpcore.backends.cpu import bfloat16, ir, unpacked
from mlpcore.backends.cpu.claims import is_long_product
from mlpcore.backends.cpu.ir import Int, Value
from mlpcore.backends.cpu.layout import BLOCK_ROWS, LINE_BYTES, itemsize, weight_bytes
from mlpcore.backends.cpu.sweeps import Epilogue, Vectors, cost
from mlpcore.backends.cpu.tile import Tile
from mlpcore.backends.graph.nodes import Node, Rows

# A longer epilogue is a loop over the block's rows: unrolled, it would take long to compile.
_UNROLLED_COST = 7
# Enough independent sums to hide the latency of a multiply-add.
_SUMS_IN_FLIGHT = 8
# A longer sum is made of runs of this many terms: in one chain, rounding errors would pile up.
_RUN = 256
_LARGE_WEIGHT_BYTES = 256 << 10


def _has_large_weight(n: Node) -> bool:
    """Whether it is a batch times a weight so large that one more pass over it is slow."""
    if n.op != "matmul" or n.attr != "nt" or not isinstance(n.rows, Rows):
        return False
    return n.width >= 128 and weight_bytes(n) >= _LARGE_WEIGHT_BYTES


class Product:
    def __init__(self, tile: Tile) -> None:
        assert tile.kernel.head is not None
        self.tile, self.f, self.blocking = tile, tile.f, tile.blocking
        self.node = tile.kernel.head
        self.a, self.b = self.node.args[:2]
        self.form, self.dtype = self.node.attr, self.node.dtype
        self.scalar = ir.SCALARS[self.dtype]
        self.depth = self.blocking.depth if self.form == "nt" else 1
        self.epilogue = Epilogue(tile)
        # Which rows of the result to compute, and which terms of their sums.
        self.axis, self.rows, self.width = tile.axis, tile.rows, self.node.width
        self.terms = tile.length(self.a.rows) if self.form == "tn" else self.a.width
        self.by_tile = self.node.op == "tile_product"
        if self.by_tile:
            self.axis = self.rows = self.a.width
            self.terms = tile.rows
        self.far = self._far_values() if is_long_product(tile.kernel) else {}
        """What to fetch from outside the tile while the sums form, and whether it is written."""
        # An update that walks down single cache lines needs a whole panel's notice.
        self.fetches_next_panel = (
            self.form == "tn"
            and self.blocking.panel * itemsize(self.dtype) <= LINE_BYTES
            and cost(tile.kernel) > _UNROLLED_COST
        )

    def _far_values(self) -> dict[Node, bool]:
        layout, epilogue = self.tile.layout, self.epilogue
        if self.width < self.tile.lanes:
            return {}
        touched = (n for n in epilogue.steps + epilogue.plain if n in layout.buffers)
        own = {layout.buffers[n].name or n: n for n in touched if n.shape == self.node.shape}
        claimed = dict.fromkeys(layout.claims.get(self.tile.kernel, ()), True)
        return {n: n in epilogue.plain for n in own.values()} | claimed

    def write(self) -> None:
        tile = self.tile
        with self.epilogue.reductions():
            in_blocks = self._rows_in_blocks()
            done = self._write_by_rows() if self._mostly_writes() else None
            if in_blocks != 0:
                for column, width in tile.pieces(self.node.width, self.blocking.panel):
                    tall = self._write_tall(column, width) if done is None else done
                    self._write_low(tall, in_blocks, column, width)
            # A last row has no neighbours to share loads with, so it takes several panels at once.
            if not isinstance(self.axis, int) or self.axis % 2:
                with tile.count(in_blocks, self.rows) as row:
                    for column, width in tile.pieces(self.node.width, _SUMS_IN_FLIGHT * tile.lanes):
                        self._block(row, 1, column, width)

    def _rows_in_blocks(self) -> Int:
        """All but a last row that would have a low block to itself."""
        f, low = self.f, self._low_height(min(self.width, self.blocking.panel))
        # Beside others, that row should take each panel of a large weight while it is near.
        left = (
            self.rows
            if _has_large_weight(self.node)
            else f.rest(f.rest(self.rows, BLOCK_ROWS), low)
        )
        if isinstance(left, int):
            return f.add(self.rows, -(left == 1))
        return f.add(self.rows, f.select(f.compare("eq", left, 1), -1, 0))

    def _low_height(self, width: int) -> int:
        """With too few sums in flight, two rows would take as long as four."""
        return 4 if 4 * width <= _SUMS_IN_FLIGHT * self.tile.lanes else 2

    def _write_tall(self, column: Int, width: int) -> Int:
        """The tall blocks of one panel. Gives how many rows they cover."""
        height = BLOCK_ROWS * (2 if 2 * width <= self.blocking.panel else 1)
        tall = self.f.times(self.f.over(self.rows, height), height)
        if not isinstance(self.axis, int) or self.axis >= height:
            with self.f.loop(0, tall, height) as row:
                self._block(row, height, column, width)
        return tall

    def _write_low(self, first: Int, stop: Int, column: Int, width: int) -> None:
        f, height = self.f, self._low_height(width)
        with f.loop(first, stop, height) as row:
            used = f.least(f.binary("sub", stop, row), height)
            self._block(row, height, column, width, used)

    def _write_by_rows(self) -> Int:
        """The tall blocks of all panels. Gives how many rows they cover."""
        tall = self.f.times(self.f.over(self.rows, BLOCK_ROWS), BLOCK_ROWS)
        with self.f.loop(0, tall, BLOCK_ROWS) as row:
            for column, width in self.tile.pieces(self.node.width, self.blocking.panel):
                self._block(row, BLOCK_ROWS, column, width)
        return tall

    def _mostly_writes(self) -> bool:
        """Short sums to long rows outside the tile, which are written fastest in order."""
        leaves = any(n in self.tile.layout.buffers for n in self.epilogue.plain)
        is_brief = self.form != "tn" and not is_long_product(self.tile.kernel)
        return leaves and is_brief and self.width > 2 * self.blocking.panel

    def _block(
        self, row: Int, height: int, column: Int, width: int, used: Int | None = None
    ) -> None:
        """Every block adds a sum's terms in the same order, so a row's place changes no bit.

        If only some rows are `used`, the last of those stands in for the others.
        """
        tile, f = self.tile, self.f
        sums = [ir.splat(tile.lanes, self.scalar, 0)] * (height * -(-width // tile.lanes))
        left, steps = self._left_rows(row, height, used), f.over(self.terms, self.depth)

        def accumulate(first: Int, stop: Int) -> None:
            with f.loop(first, stop, carried=sums) as step:
                self._accumulate(sums, left, step, column, width, self.depth)
                # A gradient's epilogue needs the cache for the weights and their state.
                if height >= BLOCK_ROWS and self.form != "tn":
                    self._prefetch_right(row, height, step, column, width)

        with self._in_runs(sums, steps) as (first, stop):
            if self.far and height >= BLOCK_ROWS and not self.fetches_next_panel:
                # A row's prefetches at a time: all at once, they would hold up the sums.
                share = f.over(f.binary("sub", stop, first), height + 2)
                with f.loop(0, height, carried=sums) as i:
                    with f.when(f.compare("eq", first, 0)):
                        self._prefetch_far(f.add(row, i), column, width)
                    start, is_last = f.add(first, f.times(i, share)), f.compare("eq", i, height - 1)
                    accumulate(start, f.select(is_last, stop, f.add(start, share)))
            else:
                accumulate(first, stop)
        if isinstance(self.terms, int) and self.terms % self.depth:
            self._accumulate(sums, left, steps, column, width, self.terms % self.depth)
        self._finish(
            [self._gather_depth(total) for total in sums], row, height, column, width, used
        )

    @contextmanager
    def _in_runs(self, sums: list[Value], steps: Int) -> Iterator[tuple[Int, Int]]:
        """Gives the bounds of each run of steps, with `sums` at zero. They end as the totals."""
        if self.by_tile or (isinstance(steps, int) and steps <= _RUN):
            yield 0, steps
            return
        f, zeros, type_ = self.f, list(sums), sums[0].type
        totals = f.allocate(type_, len(sums))
        with f.loop(0, steps, _RUN, carried=sums) as first:
            sums[:] = zeros
            yield first, (stop := f.least(f.add(first, _RUN), steps))
            with f.loop(0, f.least(first, 1), carried=sums):  # except in the first run
                for i, part in enumerate(sums):
                    sums[i] = f.binary("fadd", f.load(type_, f.offset(totals, type_, i)), part)
            with f.when(f.compare("slt", stop, steps)):
                for i, total in enumerate(sums):
                    f.store(total, f.offset(totals, type_, i))

    def _left_rows(self, row: Int, height: int, used: Int | None) -> list[Value]:
        f, first = self.f, self._left_row(row)
        apart = 1 if self.form == "tn" else self.tile.layout.stride(self.a)
        lines = (i if used is None or not i else f.least(f.add(used, -1), i) for i in range(height))
        return [f.offset(first, self.scalar, f.times(line, apart)) for line in lines]

    def _left_row(self, row: Int) -> Value:
        if self.by_tile:
            return self.tile.address(self.a, 0, row)
        if self.form == "tn":
            return self.tile.anywhere(self.a, 0, self.f.add(self.tile.start, row))
        return self.tile.address(self.a, row)

    def _accumulate(
        self, sums: list[Value], left: list[Value], step: Int, column: Int, width: int, terms: int
    ) -> None:
        f, right = self.f, self._right(step, column, width)
        along = f.times(step, self.tile.layout.stride(self.a) if self.form == "tn" else self.depth)
        for i, start in enumerate(left):
            a = self._left(f.offset(start, self.scalar, along), terms)
            for j, b in enumerate(right, i * len(right)):
                if self.a.op == "paired":
                    sums[j] = bfloat16.multiply_add(f, a, b, sums[j])
                else:
                    sums[j] = f.intrinsic("fmuladd", a, b, sums[j])

    def _left(self, pointer: Value, terms: int) -> Value:
        """`depth` neighbouring elements of A, repeated across a vector."""
        tile, f = self.tile, self.f
        if self.depth == 1:
            return tile.load_spread(self.dtype, pointer)
        if terms == self.depth:
            items = f.load(ir.vector_type(terms, self.scalar), pointer)
        else:
            items = tile.load(self.dtype, pointer, tile.mask(terms))
        return f.shuffle(items, items, [lane % self.depth for lane in range(tile.lanes)])

    def _right(self, step: Int, column: Int, width: int) -> list[Value]:
        tile, f, panel = self.tile, self.f, self.blocking.panel
        if self.form != "nt":
            pointer = (tile.address if self.by_tile else tile.anywhere)(self.b, step, column)
            return [
                tile.load(self.dtype, f.offset(pointer, self.scalar, j), tile.mask(width - j))
                for j in range(0, width, tile.lanes)
            ]
        loaded = []
        for first in range(0, width, panel):
            size = min(panel, -(-(width - first) // tile.lanes) * tile.lanes)
            pointer = self._panel(f.add(column, first), f.times(step, size))
            for j in range(0, size, tile.lanes):
                loaded.append(tile.load(self.dtype, f.offset(pointer, self.scalar, j)))
        return loaded

    def _panel(self, column: Int, offset: Int) -> Value:
        return self.tile.anywhere(self.b, 0, self.f.add(self.f.times(column, self.terms), offset))

    def _prefetch_right(self, row: Int, height: int, step: Int, column: Int, width: int) -> None:
        """While a panel is in use, its first blocks fetch the next, a cache line for each step."""
        tile, f, panel = self.tile, self.f, self.blocking.panel
        if self.width <= panel or width < panel:
            return
        line = LINE_BYTES // itemsize(self.dtype)
        share = f.times(f.least(f.over(row, height), -(-panel // line) - 1), line)
        following = f.add(column, panel)
        if self.form == "nt":
            ahead = f.add(f.times(share, self.terms), f.times(step, line))
            f.prefetch(self._panel(following, ahead), level=2)
        else:
            f.prefetch(tile.anywhere(self.b, step, f.add(following, share)), level=2)

    def _prefetch_far(self, row: Int, column: Int, width: int) -> None:
        tile, f = self.tile, self.f
        for node, write in self.far.items():
            # Panels hold these rows in another order, but in about the same place.
            is_packed = node.op == "panels"
            stride = self.width if is_packed else tile.layout.stride(node)
            first = f.add(f.times(f.add(tile.start, row), stride), column)
            with f.when(unpacked.is_repaid(tile, node)) if is_packed else nullcontext():
                for j in range(0, width, LINE_BYTES // itemsize(node.dtype)):
                    f.prefetch(tile.anywhere(node, 0, f.add(first, j)), 1 if write else 2, write)

    def _gather_depth(self, total: Value) -> Value:
        """Add up the `depth` lanes of each column."""
        f, lanes = self.f, self.tile.lanes
        for _ in range(self.depth.bit_length() - 1):
            even, odd = ([(2 * i + k) % lanes for i in range(lanes)] for k in (0, 1))
            total = f.binary("fadd", f.shuffle(total, total, even), f.shuffle(total, total, odd))
        return total

    def _finish(
        self, sums: list[Value], row: Int, height: int, column: Int, width: int, used: Int | None
    ) -> None:
        tile, f, panel = self.tile, self.f, self.blocking.panel
        vectors = len(sums) // height
        if used is None and cost(tile.kernel) <= _UNROLLED_COST:
            for first in range(0, width, panel):
                shared: Vectors = {}
                for i in range(height):
                    part = sums[i * vectors + first // tile.lanes :]
                    size = min(panel, width - first)
                    self.epilogue.write_panel(
                        f.add(row, i), f.add(column, first), size, part, shared
                    )
            return
        type_ = sums[0].type
        parked = f.allocate(type_, len(sums))
        for i, total in enumerate(sums):
            f.store(total, f.offset(parked, type_, i))
        with tile.count(0, used or height) as line:
            if self.fetches_next_panel and width == panel:
                self._prefetch_far(f.add(row, line), f.add(column, panel), panel)
            for piece, span in tile.pieces(width, panel):
                at = f.offset(
                    parked, type_, f.add(f.times(line, vectors), f.over(piece, tile.lanes))
                )
                part = [
                    f.load(type_, f.offset(at, type_, j)) for j in range(-(-span // tile.lanes))
                ]
                self.epilogue.write_panel(f.add(row, line), f.add(column, piece), span, part)
