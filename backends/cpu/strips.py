"""A product on a few rows, strip by strip of columns."""

from mlpcore.backends.cpu import ir
from mlpcore.backends.cpu.ir import Int, Value
from mlpcore.backends.cpu.layout import BLOCK_ROWS, STRIP_VECTORS
from mlpcore.backends.cpu.products import Product
from mlpcore.backends.cpu.tile import Tile


class Strips(Product):
    """Each block reads its columns of the weight again, so the last rows make one block.

    Blocks of every height leave their sums on the stack, for one copy of the epilogue.
    """

    def __init__(self, tile: Tile) -> None:
        super().__init__(tile)
        self.far = {}
        self.type = ir.vector_type(tile.lanes, self.scalar)
        self.parked = self.f.allocate(self.type, BLOCK_ROWS * STRIP_VECTORS)

    def write(self) -> None:
        tile, f = self.tile, self.f
        with self.epilogue.reductions():
            for first, width in tile.columns(STRIP_VECTORS * tile.lanes):
                with f.loop(0, self.rows, BLOCK_ROWS) as row:
                    height = f.least(f.binary("sub", self.rows, row), BLOCK_ROWS)
                    for each in range(1, BLOCK_ROWS + 1):
                        with f.when(f.compare("eq", height, each)):
                            self._park(row, each, first, width)
                    with f.loop(0, height) as line:
                        self._write_row(row, line, first, width)

    def _park(self, row: Int, height: int, first: Int, width: int) -> None:
        # Low blocks have registers for a whole strip.
        fits = (height + 1) * STRIP_VECTORS < self.tile.layout.target.registers
        for column, span in self.tile.pieces(width, width if fits else self.blocking.panel):
            self._block(row, height, self.f.add(first, column), span)

    def _write_row(self, row: Int, line: Int, first: Int, width: int) -> None:
        f = self.f
        for piece, span in self.tile.pieces(width, self.blocking.panel):
            column = f.add(first, piece)
            vectors = range(-(-span // self.tile.lanes))
            sums = [f.load(self.type, self._place(line, column, j)) for j in vectors]
            self.epilogue.write_panel(f.add(row, line), column, span, sums)

    def _finish(
        self, sums: list[Value], row: Int, height: int, column: Int, width: int, used: Int | None
    ) -> None:
        for number, total in enumerate(sums):
            line, vector = divmod(number, len(sums) // height)
            self.f.store(total, self._place(line, column, vector))

    def _place(self, line: Int, column: Int, vector: int) -> Value:
        f = self.f
        within = f.rest(f.over(column, self.tile.lanes), STRIP_VECTORS)
        first = f.add(f.times(line, STRIP_VECTORS), within)
        return f.offset(self.parked, self.type, f.add(first, vector))
