"""Kernels that start from a matrix product."""

from collections.abc import Callable, Sequence

from mlpcore.backends.cuda import splits
from mlpcore.backends.cuda.arithmetic import RULES, filled, reduced
from mlpcore.backends.cuda.moves import within
from mlpcore.backends.cuda.tile import Index, Tile
from mlpcore.backends.cuda.tiling import SIDE, SMALLEST_SIDE, TALL, is_thin, span, sums_over_rows
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Axis, Node, ordered

Operand = Callable[[Node, Index], str]
"""Gives the tile of an argument for some positions along the axis that is summed over."""


class _Product:
    """Sums the products of tiles on the tensor cores, in the dtype of the result."""

    def __init__(self, tile: Tile, n: Node, precision: str) -> None:
        self.tile, self.n, (self.a, *self.right) = tile, n, n.args
        columns = max(SMALLEST_SIDE, tile.span(n.width))
        self.column = tile.column(n.width) if n.width > 1 else tile.positions(0, columns, 1, 1)
        self.total = tile.let(filled(0, n.dtype, tile.rows, columns))
        if n.op == "matmul" and len(self.right) > 1:
            self.split = splits.split_into(n.args[1:])
        elif tile.rows >= TALL and n.attr != "nt":
            self.split = splits.AS_BFLOAT16[precision]
        else:
            self.split = splits.AS_TF32[precision]

    def _pieces(self, x: str) -> list[str]:
        names = {(whole := prim.input_("operand", (1, 1), "float32")): x}
        # An infinite gradient ends training as NaN does.
        pieces = self.split.of(whole, keeps_infinity=not sums_over_rows(self.n))
        for n in ordered(pieces):
            if n.op == "constant":
                names[n] = filled(n.attr, n.dtype)
            elif n is not whole:
                names[n] = self.tile.let(RULES[n.op](n, *(names[arg] for arg in n.args)))
        return [names[piece] for piece in pieces]

    def add(self, a: str, b: Sequence[str]) -> None:
        """`b` is one tile, or its pieces."""
        line, total = self.tile.source.line, self.total
        if self.n.dtype == "float64":
            options = 'input_precision="ieee", out_dtype=tl.float64'
            line(f"{total} = tl.dot({a}, {b[0]}, {total}, {options})")
            return
        left, right = self._pieces(a), b if len(b) > 1 else self._pieces(b[0])
        # Tensor cores truncate as they add, so a long sum is kept outside them.
        term = total if self.split.pieces == 1 else "None"
        for i, j in self.split.products:
            term = self.tile.let(f'tl.dot({left[i]}, {right[j]}, {term}, input_precision="tf32")')
        line(f"{total} = {term}" if self.split.pieces == 1 else f"{total} += {term}")

    def add_along(
        self, inner: Axis, a: Operand, b: Operand, bounds: tuple[str, str] | None = None
    ) -> None:
        """The whole of the inner axis, or what lies between two multiples of `SIDE`."""
        tile, size = self.tile, self.tile.part.tiling.depth
        if isinstance(inner, int):
            size = min(size, max(SMALLEST_SIDE, span(inner)))
        start, stop = bounds or ("0", tile.source.count(inner))
        with tile.source.loop(start, stop, size) as at:
            across, down = (tile.positions(at, size, side, inner) for side in (1, 0))
            self.add(a(self.a, across), [b(piece, down) for piece in self.right])

    def result(self) -> str:
        if self.n.width > 1:
            return self.total
        first = f"tl.where({self.column.inside}, {self.total}, {filled(0, self.n.dtype)})"
        return self.tile.let(reduced("sum", first, 1, self.n.dtype))


def write_matmul(tile: Tile, n: Node) -> str:
    if is_thin(n, tile.part.scale):
        return _write_thin_product(tile, n)
    a, product = n.args[0], _Product(tile, n, tile.part.precision)

    def left(a: Node, k: Index) -> str:
        return tile.load(a, k, tile.row) if n.attr == "tn" else tile.load(a, tile.row, k)

    def right(b: Node, k: Index) -> str:
        column = product.column
        return tile.load(b, column, k) if n.attr == "nt" else tile.load(b, k, column)

    is_made_here = any(a in kernel.stores for kernel in tile.part.kernels)
    if n.attr == "tn":
        product.add_along(a.rows, left, right)
    elif is_made_here or (a.width <= SIDE and tile.part.tiling.takes_rows_at_once):
        size = max(SMALLEST_SIDE, span(a.width))
        real, down = (tile.positions(0, size, side, a.width) for side in (1, 0))
        held = tile.padded(tile.value(a), tile.rows, size, real, filled(0, a.dtype))
        product.add(held, [right(piece, down) for piece in product.right])
    else:
        product.add_along(a.width, left, right)
    return product.result()


def _write_thin_product(tile: Tile, n: Node) -> str:
    (a, b), inner = n.args, tile.column(n.args[0].width)
    held = tile.padded(tile.value(a), tile.rows, span(a.width), inner, filled(0, n.dtype))
    result = filled(0, n.dtype)
    for position in range(n.width):
        at = Index(f"({tile.zero.at} + {position})")
        weights = tile.load(b, at, inner) if n.attr == "nt" else tile.load(b, inner, at)
        total = reduced("sum", f"{held} * {weights}", 1, n.dtype)
        result = tile.let(f"tl.where({tile.column(n.width).at} == {position}, {total}, {result})")
    return result


def write_sliced_product(tile: Tile, n: Node) -> str:
    a, product, rows = n.args[0], _Product(tile, n, tile.part.precision), tile.rows
    assert isinstance(n.rows, int)
    tiles, slices, batch = n.attr // rows, n.rows // n.attr, tile.source.count(a.rows)
    row = tile.positions(f"{tile.down} % {tiles} * {rows}", rows, 0, n.attr)
    row = Index(row.at, tile.let(f"{row.at} < {a.width}") if a.width < n.attr else None)
    length = tile.let(f"(({batch} - 1) // {slices * SIDE} + 1) * {SIDE}")
    start = tile.let(f"{tile.down} // {tiles} * {length}")
    product.add_along(
        a.rows,
        lambda a, k: tile.load(a, k, row),
        lambda b, k: tile.load(b, k, product.column),
        (start, tile.let(f"tl.minimum({start} + {length}, {batch})")),
    )
    return product.result()


def write_scatter_add(tile: Tile, n: Node) -> str:
    """A product with a matrix of ones and zeros: unlike atomic adds, it keeps one order.

    A term that is not finite spoils its whole column.
    """
    (values, index), product = n.args, _Product(tile, n, "full")

    def chosen(_: Node, k: Index) -> str:
        target = within(tile, tile.load(index, k, tile.zero), n.rows)
        return tile.let(f"({target} == {tile.row.at}).to(tl.{n.dtype})")

    product.add_along(values.rows, chosen, lambda _, k: tile.load(values, k, product.column))
    return product.result()
