"""One block's tile: where it lies, the values that it holds, and its way to memory."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from mlpcore.backends.cuda.arithmetic import RULES, filled, neutral, reduced
from mlpcore.backends.cuda.expansions import EXPANSIONS, expansion
from mlpcore.backends.cuda.parts import Part
from mlpcore.backends.cuda.rewrites import is_of_whole_tile
from mlpcore.backends.cuda.source import Source
from mlpcore.backends.cuda.tiling import span
from mlpcore.backends.graph.nodes import Axis, Node, ordered


class Index(NamedTuple):
    """Positions along one side of a tile, and a mask of the real ones if some are padding."""

    at: str
    inside: str | None = None
    end: Axis | Node | None = None
    """The length of the axis that they lie on, if that is all that the mask checks."""


class Tile:
    """A value has the tile's shape, or length 1 where it broadcasts. Padding may hold anything."""

    def __init__(self, source: Source, part: Part, block: str) -> None:
        self.source, self.part, self.block = source, part, block
        self.let, self.rows = source.let, part.tiling.rows
        source.begin_part()
        self.down = self.let(f"{block} // {part.across}")
        with source.opening():
            self.across = self.let(f"{block} % {part.across}")
            self.zero = Index(self.let(filled(0, "int32")))
        self.row = self.positions(f"{self.down} * {self.rows}", self.rows, 0, part.axis)
        self.held: dict[Node, str] = {}
        self._columns = {1: self.zero}

    def for_weights(self) -> AbstractContextManager[None]:
        """Where a whole matrix of weights is fetched."""
        return self.source.opening() if self.part.fetches_weights_first else nullcontext()

    def positions(self, start: str | int, size: int, side: int, end: Axis | Node) -> Index:
        """`size` positions from `start`, down the rows (side 0) or across the columns (1)."""
        at = self.let(f"{start} + tl.arange(0, {size})[{('None, :' if side else ':, None')}]")
        if isinstance(end, int) and end % size == 0:
            return Index(at)
        return Index(at, self.let(f"{at} < {self.source.count(end)}"), end)

    def span(self, width: int) -> int:
        return min(span(width), self.part.tiling.columns or span(width))

    def column(self, width: int) -> Index:
        """The columns of a value of this width."""
        if width not in self._columns:
            start = f"{self.across} * {self.part.tiling.columns or 0}"
            with self.source.opening():
                self._columns[width] = self.positions(start, self.span(width), 1, width)
        return self._columns[width]

    def _reaches_padding(self, n: Node, column: Index) -> bool:
        return column.end == n.width != self.source.memory.pitch(n)

    def _address(self, n: Node, row: Index, column: Index) -> tuple[str, str]:
        pitch = self.source.memory.pitch(n)
        inside = f"({column.at} < {pitch})" if self._reaches_padding(n, column) else column.inside
        address = f"{self.source.pointer(n)} + {row.at}.to(tl.int64) * {pitch} + {column.at}"
        return address, " & ".join(filter(None, (row.inside, inside)))

    def load(self, n: Node, row: Index, column: Index) -> str:
        """Padding reads as zero."""
        address, mask = self._address(n, row, column)
        loaded = f"tl.load({address}, {mask}, 0)" if mask else f"tl.load({address})"
        return self.let(f"{loaded} != 0" if n.dtype == "bool" else loaded)

    def store(self, n: Node) -> None:
        row, value = self.row, self.held[n]
        if n.op == "partial":
            row = Index(f"({self.zero.at} + {self.block if is_of_whole_tile(n) else self.down})")
        if n.op in ("sum", "max") and n.width > 1:
            column = Index(self.across)
        else:
            column = self.column(n.width)
        address, mask = self._address(n, row, column)
        if self._reaches_padding(n, column):
            value = f"tl.where({column.inside}, {value}, {filled(0, n.dtype)})"
        value = f"{value}.to(tl.uint8)" if n.dtype == "bool" else value
        self.source.line(f"tl.store({address}, {value}, {mask or None})")

    def value(self, n: Node) -> str:
        """One that an earlier kernel of the part left in registers, or that is fetched now."""
        if n not in self.held:
            self.held[n] = self._fetched(n)
        return self.held[n]

    def _fetched(self, n: Node) -> str:
        row = self.row if n.rows == self.part.axis else self.zero
        if n.op == "constant":
            return self.let(filled(n.attr, n.dtype))
        if n.op == "row_count":
            return self.let(f"({self.zero.at} + {self.source.count(n.attr)}).to(tl.{n.dtype})")
        if n.op in ("row_index", "column_index"):
            return (row if n.op == "row_index" else self.column(n.width)).at
        return self.load(n, row, self.column(n.width))

    def compute(self, n: Node, args: Sequence[str]) -> str:
        """An elementwise operation."""
        if n.dtype == "float32" and n.op in EXPANSIONS:
            return self.spelled_out([expansion(n.op, len(args))], args)[0]
        return self.let(RULES[n.op](n, *args))

    def spelled_out(self, results: Sequence[Node], args: Sequence[str]) -> list[str]:
        """Elementwise graphs, whose inputs are named by their positions in `args`."""
        names: dict[Node, str] = {}
        for n in ordered(results):
            if n.op == "input":
                names[n] = args[int(n.attr)]
            elif n.op == "constant":
                names[n] = filled(n.attr, n.dtype)
            else:
                names[n] = self.compute(n, [names[arg] for arg in n.args])
        return [names[n] for n in results]

    def padded(self, x: str, rows: int, columns: int, real: Index, padding: str) -> str:
        """`x` at this full size, with `padding` outside the real positions."""
        x = f"tl.broadcast_to({x}, [{rows}, {columns}])"
        return self.let(f"tl.where({real.inside}, {x}, {padding})" if real.inside else x)

    def fold(self, op: str, x: Node, axis: int | None) -> str:
        """The sum or the maximum of the tile's share of `x`, along an axis or of all."""
        terms, size = self.value(x), (self.rows, self.span(x.width))
        for side in (0, 1) if axis is None else (axis,):
            real = self.column(x.width) if side else self.row
            terms = self.padded(terms, *size, real, neutral(op, x.dtype))
        return self.let(reduced(op, terms, axis, x.dtype))
