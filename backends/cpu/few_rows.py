"""Products of a few rows and a large weight, whose columns are shared among the threads.

Sharing the rows would have each thread read all of the weight, and that is what takes the time.
A "strips" node has a row for each strip of columns: there, the sums of all the batch's rows lie
one after another. "from_strips" puts them back. Each sum's terms keep their usual order.
"""

from mlpcore.backends.cpu import ir
from mlpcore.backends.cpu.host import Target
from mlpcore.backends.cpu.ir import Int, Value
from mlpcore.backends.cpu.layout import BLOCK_ROWS, Blocking
from mlpcore.backends.cpu.products import Product, has_large_weight, weight_bytes
from mlpcore.backends.cpu.sweeps import Epilogue
from mlpcore.backends.cpu.tile import Tile
from mlpcore.backends.graph.nodes import Graph, Node, node, rewrite

MOST_ROWS = 16
_STRIP_VECTORS = 4


def is_worthwhile(graph: Graph, target: Target) -> bool:
    """Weights that stay in one core's cache are read faster than threads can meet."""
    return sum(weight_bytes(n) for n in graph.nodes() if has_large_weight(n)) > target.l2_bytes


def in_strips(graph: Graph, target: Target) -> Graph:
    """The same graph, for up to `MOST_ROWS` rows."""

    def rule(n: Node) -> Node:
        if not has_large_weight(n):
            return n
        blocking, (a, b) = Blocking.of(n.width, n.dtype, target), n.args
        strip = max(blocking.panel, _STRIP_VECTORS * blocking.lanes)
        operands = a, node("panels", (b,), b.shape, b.dtype)
        strips = node("strips", operands, (-(-n.width // strip), MOST_ROWS * strip), n.dtype, "nt")
        return node("from_strips", (strips,), n.shape, n.dtype)

    return rewrite(graph, rule)


class _Strips(Product):
    def __init__(self, tile: Tile) -> None:
        super().__init__(tile)
        assert isinstance(self.b.rows, int)
        self.rows, self.width = tile.length(self.a.rows), self.b.rows
        self.strip = self.node.width // MOST_ROWS

    def write(self) -> None:
        tile, f = self.tile, self.f
        whole, remainder = divmod(self.width, self.strip)
        with tile.count(0, tile.rows) as line:
            self._number = f.add(tile.start, line)
            with f.when(f.compare("slt", self._number, whole)):
                self._write_strip(self.strip)
            if remainder:
                with f.when(f.compare("eq", self._number, whole)):
                    self._write_strip(remainder)

    def _write_strip(self, width: int) -> None:
        """In as few blocks as can be, since each reads the strip again."""
        tile, f = self.tile, self.f
        done: Int = 0
        first = f.times(self._number, self.strip)
        for height in (BLOCK_ROWS, 4, 3, 2, 1):
            stop = f.add(done, f.times(f.over(f.binary("sub", self.rows, done), height), height))
            # Low blocks have registers for a whole strip.
            fits = height <= 3 and (height + 1) * _STRIP_VECTORS < tile.layout.target.registers
            columns = self.strip if fits else self.blocking.panel
            with f.loop(done, stop, height) as row:
                for column, span in tile.pieces(width, columns):
                    self._block(row, height, f.add(first, column), span)
            done = stop

    def _left_rows(self, row: Int) -> Value:
        return self.tile.anywhere(self.a, row)

    def _finish(self, sums: list[Value], row: Int, height: int, column: Int, width: int) -> None:
        tile, f, vectors = self.tile, self.f, len(sums) // height
        for i, total in enumerate(sums):
            at = _place(tile, self.node, f.add(row, i // vectors), column)
            tile.store(total, f.offset(at, self.scalar, i % vectors * tile.lanes))


def _place(tile: Tile, strips: Node, row: Int, column: Int) -> Value:
    f, strip = tile.f, strips.width // MOST_ROWS
    number = f.over(column, strip)
    within = f.add(column, f.times(number, -strip))
    return tile.anywhere(strips, number, f.add(f.times(row, strip), within))


def write_strips(tile: Tile, n: Node) -> None:
    _Strips(tile).write()


def write_from_strips(tile: Tile, n: Node) -> None:
    f, epilogue = tile.f, Epilogue(tile)
    with epilogue.reductions(), tile.count(0, tile.rows) as row:
        for column, width in tile.pieces(n.width, tile.blocking.panel):
            at = _place(tile, n.args[0], f.add(tile.start, row), column)
            firsts = (f.offset(at, ir.SCALARS[n.dtype], j) for j in range(0, width, tile.lanes))
            epilogue.write_panel(row, column, width, [tile.load(n.dtype, p) for p in firsts])
