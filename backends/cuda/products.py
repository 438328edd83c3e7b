"""Kernels that start from a matrix product, on the tensor cores."""

from collections.abc import Callable

from mlpcore.backends.cuda.arithmetic import filled, reduced
from mlpcore.backends.cuda.moves import within
from mlpcore.backends.cuda.parts import SMALLEST_SIDE, span
from mlpcore.backends.cuda.tile import Index, Tile
from mlpcore.backends.graph.nodes import Axis, Node

_STRIDE = 32
Operand = Callable[[Index], str]
"""Gives an operand's tile for some positions along the axis that is summed over."""


class _Product:
    """Sums the products of tiles, in the dtype of the result."""

    def __init__(self, tile: Tile, n: Node, precision: str) -> None:
        self.tile, self.n, self.precision = tile, n, precision
        columns = max(SMALLEST_SIDE, tile.span(n.width))
        self.column = tile.column(n.width) if n.width > 1 else tile.positions(0, columns, 1, 1)
        self.total = tile.let(filled(0, n.dtype, tile.part.rows, columns))

    def add(self, a: str, b: str) -> None:
        if self.n.dtype == "float64":
            options = ', input_precision="ieee", out_dtype=tl.float64'
        elif self.precision == "bf16":
            a, b, options = f"{a}.to(tl.bfloat16)", f"{b}.to(tl.bfloat16)", ""
        else:
            options = f', input_precision="{"tf32" if self.precision == "tf32" else "tf32x3"}"'
        self.tile.source.line(f"{self.total} = tl.dot({a}, {b}, {self.total}{options})")

    def add_along(
        self, inner: Axis, a: Operand, b: Operand, bounds: tuple[str, str] | None = None
    ) -> None:
        """The whole of the inner axis, or what lies between two multiples of `_STRIDE`."""
        tile = self.tile
        short = isinstance(inner, int) and inner <= SMALLEST_SIDE
        size = _STRIDE if tile.part.pipelined and not short else SMALLEST_SIDE
        start, stop = bounds or ("0", tile.source.count(inner))
        with tile.source.loop(start, stop, size) as at:
            self.add(a(tile.positions(at, size, 1, inner)), b(tile.positions(at, size, 0, inner)))

    def result(self) -> str:
        if self.n.width > 1:
            return self.total
        first = f"tl.where({self.column.inside}, {self.total}, {filled(0, self.n.dtype)})"
        return self.tile.let(reduced("sum", first, 1, self.n.dtype))


def write_matmul(tile: Tile, n: Node) -> str:
    (a, b), product = n.args, _Product(tile, n, tile.precision)

    def left(k: Index) -> str:
        return tile.load(a, k, tile.row) if n.attr == "tn" else tile.load(a, tile.row, k)

    def right(k: Index) -> str:
        column = product.column
        return tile.load(b, column, k) if n.attr == "nt" else tile.load(b, k, column)

    if n.attr == "tn":
        product.add_along(a.rows, left, right)
    elif any(a in kernel.stores for kernel in tile.part.kernels):
        size = max(SMALLEST_SIDE, span(a.width))
        real = tile.positions(0, size, 1, a.width)
        held = tile.padded(tile.held[a], tile.part.rows, size, real, filled(0, n.dtype))
        product.add(held, right(tile.positions(0, size, 0, a.width)))
    else:
        product.add_along(a.width, left, right)
    return product.result()


def write_sliced_product(tile: Tile, n: Node) -> str:
    (a, b), product, rows = n.args, _Product(tile, n, tile.precision), tile.part.rows
    assert isinstance(n.rows, int)
    tiles, slices, batch = n.attr // rows, n.rows // n.attr, tile.source.count(a.rows)
    row = tile.positions(f"{tile.down} % {tiles} * {rows}", rows, 0, n.attr)
    row = Index(row.at, tile.let(f"{row.at} < {a.width}"))
    length = tile.let(f"(({batch} - 1) // {slices * _STRIDE} + 1) * {_STRIDE}")
    start = tile.let(f"{tile.down} // {tiles} * {length}")
    product.add_along(
        a.rows,
        lambda k: tile.load(a, k, row),
        lambda k: tile.load(b, k, product.column),
        (start, tile.let(f"tl.minimum({start} + {length}, {batch})")),
    )
    return product.result()


def write_scatter_add(tile: Tile, n: Node) -> str:
    """A product with a matrix of ones and zeros: unlike atomic adds, it keeps one order.

    A term that is not finite spoils its whole column.
    """
    (values, index), product = n.args, _Product(tile, n, "full")

    def chosen(k: Index) -> str:
        target = within(tile, tile.load(index, k, tile.zero), n.rows)
        return tile.let(f"({target} == {tile.row.at}).to(tl.{n.dtype})")

    product.add_along(values.rows, chosen, lambda k: tile.load(values, k, product.column))
    return product.result()
