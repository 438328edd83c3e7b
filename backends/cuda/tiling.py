"""The tile that suits a product or a sweep. The sizes were measured on an H100 and an H200."""

from typing import NamedTuple

from mlpcore.backends.cuda.plan import MOST_REGISTERS
from mlpcore.backends.cuda.scale import FEW, MEDIUM, SHORT, Scale
from mlpcore.backends.cuda.splits import BFLOAT16
from mlpcore.backends.graph.nodes import Axis, Node

# The sides of a product's tile, and the widest row that a block holds when it forms no product.
SMALLEST_SIDE, SIDE, WIDEST_ROW = 16, 128, 1024
TALL = 64
"""From this many rows, sm_90 has an instruction for a whole tile, with rules of its own."""
_THIN, _THIN_WHEN_SHORT = 4, 16
PRODUCTS = frozenset({"matmul", "sliced_product", "segmented_product"})


class Tiling(NamedTuple):
    rows: int
    columns: int | None = None
    """None if a tile has whole rows. Otherwise blocks share out the columns."""
    depth: int = 32
    """How much of a product's sum is taken at a time."""
    warps: int = 4
    stages: int = 3
    registers: int = MOST_REGISTERS
    """The most for a thread. With fewer, more blocks share a multiprocessor."""

    @property
    def takes_rows_at_once(self) -> bool:
        """Whether a narrow product needs no loop. With one stage, shared memory is short."""
        return self.columns is None and self.stages > 1


# Little work is spread thinly, since its time is that of one block.
_SMALL, _MIDDLING = Tiling(16, 32, 128), Tiling(32, 64, 64)
_MOST_SMALL, _MOST_MIDDLING = 1 << 16, 1 << 19
# For operands that the tensor cores can take as they are.
_READY_MIDDLING, _READY = Tiling(64, 32, 64), Tiling(64, 128)
_READY_CROWDED = Tiling(64, 64, registers=168)
_ONE_PASS_CROWDED, _ONE_PASS = Tiling(128, 128, 32, 8, 3, 128), Tiling(128, 256, 32, 8)
_SHORT_CHAIN, _CHAIN, _BACKWARD_CHAIN = Tiling(16), Tiling(64), Tiling(64, registers=168)
_SLICED, _TEAM, _FLOAT64 = Tiling(128, 128, 32, 8), Tiling(64, 128), Tiling(16, 64, 16)
VECTOR, TRANSPOSED, RECOMBINING = Tiling(1, 32), Tiling(32, 64), Tiling(32, 32)
SEGMENT_SIDE = 64
"""The columns and the depth of a tile of "segmented_product"."""
SEGMENTED = Tiling(32, SEGMENT_SIDE, SEGMENT_SIDE)


def span(width: int) -> int:
    """The columns of a tile that holds whole rows. Triton's tiles are powers of two."""
    return 1 if width == 1 else max(SMALLEST_SIDE, power_of_two(width))


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def sums_over_rows(product: Node) -> bool:
    return product.op in ("sliced_product", "scatter_add") or product.attr == "tn"


def is_thin(product: Node, scale: Scale) -> bool:
    """Whether it has so few columns that a sum along the rows for each beats the tensor cores."""
    if product.op != "matmul" or product.attr == "tn":
        return False
    if (inner := product.args[0].width) > WIDEST_ROW:
        return False
    if inner <= SIDE:
        return product.width <= _THIN
    return product.width <= _THIN_WHEN_SHORT and scale.rows(product.rows) * scale.members <= MEDIUM


def is_narrow(product: Node) -> bool:
    """Whether a block can take its rows through this product and on to the next."""
    return not sums_over_rows(product) and max(product.args[0].width, product.width) <= SIDE


def of_product(n: Node, scale: Scale, precision: str, crowding: int) -> Tiling:
    """`crowding` counts the work that follows it in registers, in operations."""
    tiling = _ideal(n, scale, precision, crowding)
    if isinstance(n.rows, int):
        tiling = tiling._replace(rows=min(tiling.rows, max(SMALLEST_SIDE, power_of_two(n.rows))))
    columns = min(tiling.columns or SIDE, span(n.width))
    if tiling.warps > 4 and tiling.rows * columns <= 8192:
        tiling = tiling._replace(warps=4, registers=MOST_REGISTERS)
    if n.args[0].dtype == BFLOAT16:
        tiling = tiling._replace(depth=max(64, tiling.depth))
    return tiling._replace(columns=columns if columns < n.width else None)


def _ideal(n: Node, scale: Scale, precision: str, crowding: int) -> Tiling:
    rows = scale.rows(n.rows)
    if n.dtype == "float64":
        return _FLOAT64._replace(columns=None) if is_narrow(n) else _FLOAT64
    if n.op == "segmented_product":
        return SEGMENTED
    if n.op == "sliced_product":
        return _SLICED._replace(rows=min(_SLICED.rows, n.attr))
    if is_narrow(n):
        tall = _BACKWARD_CHAIN if n.attr == "nn" and crowding <= 8 else _CHAIN
        return _SHORT_CHAIN if rows * scale.members <= MEDIUM else tall
    if scale.members > 1 and sums_over_rows(n):
        return _TEAM
    # A network's weight gradients share a launch.
    values = rows * n.width * scale.members * (2 if sums_over_rows(n) else 1)
    is_brief = not sums_over_rows(n) and n.args[0].width <= SMALLEST_SIDE
    if rows <= FEW or values <= (4 if is_brief else 1) * _MOST_SMALL:
        return _SMALL
    if len(n.args) == 2 and precision != "bf16" and (precision, n.attr) != ("tf32", "nt"):
        return _MIDDLING
    if values <= _MOST_MIDDLING:
        return _READY_MIDDLING
    if crowding > 10:
        return _READY_CROWDED
    if precision == "full" or values <= 4 * _MOST_MIDDLING:
        return _READY
    return _ONE_PASS_CROWDED if crowding > 7 else _ONE_PASS


def of_sweep(axis: Axis, width: int, scale: Scale, values: int | None = None) -> Tiling:
    values = values or (1024 if scale.rows(axis) * scale.members <= 2 * SHORT else 4096)
    columns = span(width) if width <= WIDEST_ROW else SIDE
    rows = min(256, max(1, values // columns))
    if isinstance(axis, int):
        rows = min(rows, power_of_two(axis))
    return Tiling(rows, None if width <= WIDEST_ROW else columns)
