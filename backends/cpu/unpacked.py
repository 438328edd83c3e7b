"""A·Bᵀ as dot products of rows, for a small batch and a weight that changes at each step.

Packing B would take longer than the product. Here a vector holds terms of one sum, not sums, so
the lanes of each must be added up at the end: on a large batch, that costs more than packing.
"""

from mlpcore.backends.cpu import ir
from mlpcore.backends.cpu.ir import Int, Value
from mlpcore.backends.cpu.layout import BLOCK_ROWS, LINE_BYTES, Blocking, itemsize
from mlpcore.backends.cpu.sweeps import Epilogue
from mlpcore.backends.cpu.tile import Tile
from mlpcore.backends.graph.nodes import Node

_LOW_ROWS = 2
# The two ways tie at about this many rows of the batch for each vector in a row of B.
_ROWS_PER_VECTOR = 3


def is_repaid(tile: Tile, panels: Node) -> Value:
    """Whether any of the batches that "panels" names in its attribute is worth packing for."""
    lanes = Blocking.of(panels.width, panels.dtype, tile.layout.target).lanes
    longest: Int = 0
    for axis in panels.attr:
        longest = tile.f.most(longest, tile.length(axis))
    return tile.f.compare("sgt", longest, _ROWS_PER_VECTOR * panels.width // lanes)


class Unpacked:
    def __init__(self, tile: Tile, n: Node) -> None:
        self.tile, self.f, (self.a, _, self.b) = tile, tile.f, n.args
        self.dtype, self.width, self.scalar = n.dtype, n.width, ir.SCALARS[n.dtype]
        self.type = ir.vector_type(tile.lanes, self.scalar)
        # For each row of a block, a vector for each group of columns in a panel.
        self.group = min(tile.lanes, tile.blocking.panel_vectors)
        self.groups = tile.blocking.panel // self.group
        self.parked = self.f.allocate(self.type, BLOCK_ROWS * self.groups)

    def write(self) -> None:
        tile, f, epilogue = self.tile, self.f, Epilogue(self.tile)
        with epilogue.reductions():
            for column, width in tile.columns(tile.blocking.panel):
                with f.loop(0, tile.rows, BLOCK_ROWS) as row:
                    height = f.least(f.binary("sub", tile.rows, row), BLOCK_ROWS)
                    self._park(row, height, column, width)
                    with f.loop(0, height) as line:
                        sums = [self._sums(line, first) for first in range(0, width, tile.lanes)]
                        epilogue.write_panel(f.add(row, line), column, width, sums)

    def _park(self, row: Int, height: Int, column: Int, width: int) -> None:
        f, lanes = self.f, self.tile.lanes
        is_tall = f.compare("sgt", height, BLOCK_ROWS - _LOW_ROWS)
        groups = -(-width // lanes) * lanes // self.group
        with f.loop(0, f.select(is_tall, groups, 0)) as group:
            self._block(row, 0, BLOCK_ROWS, column, group, 1)
        # A low block takes twice the columns, to have as many sums in flight.
        with (
            f.loop(0, f.select(is_tall, 0, groups), 2) as group,
            f.loop(0, height, _LOW_ROWS) as line,
        ):
            self._block(row, line, _LOW_ROWS, column, group, 2)

    def _block(self, row: Int, line: Int, height: int, column: Int, group: Int, count: int) -> None:
        """Past the last row of A or B, that row again: those sums are never stored."""
        tile, f, columns = self.tile, self.f, count * self.group
        top, first = f.add(row, line), f.add(column, f.times(group, self.group))
        last = f.add(tile.rows, -1)
        lefts = [tile.address(self.a, f.least(f.add(top, i), last)) for i in range(height)]
        rights = [
            tile.anywhere(self.b, f.least(f.add(first, j), self.width - 1)) for j in range(columns)
        ]
        sums = [ir.splat(tile.lanes, self.scalar, 0)] * (height * columns)

        def accumulate(at: Int, terms: int) -> None:
            def load(start: Value) -> Value:
                return tile.load(self.dtype, f.offset(start, self.scalar, at), tile.mask(terms))

            weights = list(map(load, rights))
            for i, values in enumerate(map(load, lefts)):
                for j, weight in enumerate(weights, i * columns):
                    sums[j] = f.intrinsic("fmuladd", values, weight, sums[j])

        left_over = self.a.width % tile.lanes
        with f.loop(0, self.a.width - left_over, tile.lanes, carried=sums) as at:
            accumulate(at, tile.lanes)
            self._prefetch_next_panel(rights[0], f.times(at, columns), columns * tile.lanes)
        if left_over:
            accumulate(self.a.width - left_over, left_over)
        for number, start in enumerate(range(0, len(sums), self.group)):
            i, j = divmod(number, count)
            place = self._place(f.add(line, i), f.add(group, j))
            f.store(self._merged(sums[start : start + self.group]), place)

    def _prefetch_next_panel(self, right: Value, done: Int, count: int) -> None:
        """As many elements as a step reads, from the same rows of B a panel further on."""
        panel = self.tile.blocking.panel * self.tile.layout.stride(self.b)
        for ahead in range(panel, panel + count, LINE_BYTES // itemsize(self.dtype)):
            self.f.prefetch(self.f.offset(right, self.scalar, self.f.add(done, ahead)), level=2)

    def _place(self, line: Int, group: Int) -> Value:
        return self.f.offset(
            self.parked, self.type, self.f.add(self.f.times(line, self.groups), group)
        )

    def _sums(self, line: Int, first: int) -> Value:
        """Of a vector's columns."""
        groups = range(first // self.group, (first + self.tile.lanes) // self.group)
        return self._merged([self.f.load(self.type, self._place(line, g)) for g in groups])

    def _merged(self, vectors: list[Value]) -> Value:
        """Laid end to end, their neighbouring lanes are added until one vector is left."""
        f, lanes = self.f, self.tile.lanes
        even, odd = (range(first, 2 * lanes, 2) for first in (0, 1))
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [
                f.binary("fadd", f.shuffle(a, b, even), f.shuffle(a, b, odd)) for a, b in pairs
            ]
        return vectors[0]
