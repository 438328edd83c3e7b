"""Kernels that start from a matrix product."""

from collections.abc import Callable, Sequence

from mlpcore.backends.cuda import splits
from mlpcore.backends.cuda.arithmetic import filled, reduced
from mlpcore.backends.cuda.moves import within
from mlpcore.backends.cuda.rewrites import segment_length
from mlpcore.backends.cuda.tile import Index, Tile
from mlpcore.backends.cuda.tiling import (
    SEGMENT_SIDE,
    SIDE,
    SMALLEST_SIDE,
    TALL,
    is_thin,
    span,
    sums_over_rows,
)
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Axis, Node

Operand = Callable[[Node, Index], str]
"""Gives the tile of an argument for some positions along the axis that is summed over."""
_OPERAND = prim.input_("0", (1, 1), "float32")


class _Product:
    """Sums the products of tiles on the tensor cores, in the dtype of the result."""

    def __init__(self, tile: Tile, n: Node, precision: str) -> None:
        self.tile, self.n, self.left, self.right = tile, n, n.args[0], n.args[1:]
        self.columns = max(SMALLEST_SIDE, tile.span(n.width))
        with tile.source.opening():
            is_one = n.width == 1
            self.column = tile.positions(0, self.columns, 1, 1) if is_one else tile.column(n.width)
        if n.op == "matmul" and len(self.right) > 1:
            self.split = splits.split_into(self.right)
        elif tile.rows >= TALL and n.attr != "nt":
            self.split = splits.AS_BFLOAT16[precision]
        else:
            self.split = splits.AS_TF32[precision]

    def pieces(self, x: str) -> list[str]:
        if self.n.dtype == "float64":
            return [x]
        # What is infinite in a training step ends it, as NaN does.
        is_training = sums_over_rows(self.n) or self.tile.source.memory.updates
        return self.tile.spelled_out(self.split.of(_OPERAND, not is_training), [x])

    def of(self, left: Sequence[str], right: Sequence[str], total: str | None = None) -> str:
        """The product of two tiles, given as their pieces, plus `total`."""
        let = self.tile.let
        if self.n.dtype == "float64":
            options = 'input_precision="ieee", out_dtype=tl.float64'
            return let(f"tl.dot({left[0]}, {right[0]}, {total}, {options})")
        # Tensor cores truncate as they add, so a long sum is kept outside them.
        term, outside = (total, None) if self.split.pieces == 1 else (None, total)
        for i, j in self.split.products:
            term = let(f'tl.dot({left[i]}, {right[j]}, {term}, input_precision="tf32")')
        return let(f"{outside} + {term}") if outside else str(term)

    def right_pieces(self, b: Operand, k: Index) -> list[str]:
        loaded = [b(piece, k) for piece in self.right]
        return loaded if len(loaded) > 1 else self.pieces(loaded[0])

    def along(
        self, inner: Axis, a: Operand, b: Operand, bounds: tuple[str, str] | None = None
    ) -> str:
        """The whole of the inner axis, or what lies between two multiples of the tile's depth."""
        tile, size = self.tile, self.tile.part.tiling.depth
        if isinstance(inner, int):
            size = min(size, max(SMALLEST_SIDE, span(inner)))
        start, stop = bounds or ("0", tile.source.count(inner))
        total = tile.let(filled(0, self.n.dtype, tile.rows, self.columns))
        with tile.source.loop(start, stop, size) as at:
            across, down = (tile.positions(at, size, side, inner) for side in (1, 0))
            left, right = self.pieces(a(self.left, across)), self.right_pieces(b, down)
            tile.source.line(f"{total} = {self.of(left, right, total)}")
        return self.result(total)

    def result(self, total: str) -> str:
        if self.n.width > 1:
            return total
        first = f"tl.where({self.column.inside}, {total}, {filled(0, self.n.dtype)})"
        return self.tile.let(reduced("sum", first, 1, self.n.dtype))


def _operands(tile: Tile, n: Node, column: Index) -> tuple[Operand, Operand]:
    """The left and the right of a product of the form in `n.attr`."""

    def left(a: Node, k: Index) -> str:
        return tile.load(a, k, tile.row) if n.attr == "tn" else tile.load(a, tile.row, k)

    def right(b: Node, k: Index) -> str:
        return tile.load(b, column, k) if n.attr == "nt" else tile.load(b, k, column)

    return left, right


def write_matmul(tile: Tile, n: Node) -> str:
    if is_thin(n, tile.part.scale):
        return _write_thin_product(tile, n)
    a, product = n.args[0], _Product(tile, n, tile.part.precision)
    left, right = _operands(tile, n, product.column)
    if n.attr == "tn":
        return product.along(a.rows, left, right)
    is_made_here = any(a in kernel.stores for kernel in tile.part.kernels)
    if not is_made_here and (a.width > SIDE or not tile.part.tiling.takes_rows_at_once):
        return product.along(a.width, left, right)
    size = max(SMALLEST_SIDE, span(a.width))
    real = tile.positions(0, size, 1, a.width)
    held = tile.padded(tile.value(a), tile.rows, size, real, filled(0, a.dtype))
    with tile.for_weights():
        weights = product.right_pieces(right, tile.positions(0, size, 0, a.width))
    return product.result(product.of(product.pieces(held), weights))


def write_segmented_product(tile: Tile, n: Node) -> str:
    (a, b), product = n.args, _Product(tile, n, tile.part.precision)
    width = b.rows if n.attr == "nt" else b.width
    assert isinstance(width, int)
    assert product.columns == SEGMENT_SIDE
    tiles = -(-width // SEGMENT_SIDE)
    column = tile.positions(f"{tile.across} % {tiles} * {SEGMENT_SIDE}", SEGMENT_SIDE, 1, width)
    length = segment_length(a.width, tile.part.across // tiles)
    start = tile.let(f"{tile.across} // {tiles} * {length}")
    bounds = start, tile.let(f"tl.minimum({start} + {length}, {a.width})")
    return product.along(a.width, *_operands(tile, n, column), bounds)


def _write_thin_product(tile: Tile, n: Node) -> str:
    (a, b), inner = n.args, tile.column(n.args[0].width)
    held = tile.padded(tile.value(a), tile.rows, span(a.width), inner, filled(0, n.dtype))
    result = filled(0, n.dtype)
    for position in range(n.width):
        at = Index(f"({tile.zero.at} + {position})")
        with tile.for_weights():
            weights = tile.load(b, at, inner) if n.attr == "nt" else tile.load(b, inner, at)
        total = reduced("sum", f"{held} * {weights}", 1, n.dtype)
        result = tile.let(f"tl.where({tile.column(n.width).at} == {position}, {total}, {result})")
    return result


def write_sliced_product(tile: Tile, n: Node) -> str:
    a, product, rows = n.args[0], _Product(tile, n, tile.part.precision), tile.rows
    assert isinstance(n.rows, int)
    tiles, slices, batch = n.attr // rows, n.rows // n.attr, tile.source.count(a.rows)
    row = tile.positions(f"{tile.down} % {tiles} * {rows}", rows, 0, n.attr)
    row = Index(row.at, tile.let(f"{row.at} < {a.width}") if a.width < n.attr else None, a.width)
    length = tile.let(f"(({batch} - 1) // {slices * SIDE} + 1) * {SIDE}")
    start = tile.let(f"{tile.down} // {tiles} * {length}")
    return product.along(
        a.rows,
        lambda a, k: tile.load(a, k, row),
        lambda b, k: tile.load(b, k, product.column),
        (start, tile.let(f"tl.minimum({start} + {length}, {batch})")),
    )


def write_scatter_add(tile: Tile, n: Node) -> str:
    """A product with a matrix of ones and zeros: unlike atomic adds, it keeps one order.

    A term that is not finite spoils its whole column.
    """
    (values, index), product = n.args, _Product(tile, n, "full")

    def chosen(_: Node, k: Index) -> str:
        target = within(tile, tile.load(index, k, tile.zero), n.rows)
        return tile.let(f"({target} == {tile.row.at}).to(tl.{n.dtype})")

    return product.along(values.rows, chosen, lambda _, k: tile.load(values, k, product.column))
