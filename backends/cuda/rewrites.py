"""Changes to a graph that suit it to a GPU, made before it is scheduled."""

from mlpcore.backends.cuda import splits, tiling
from mlpcore.backends.cuda.scale import MEDIUM, SHORT, Scale
from mlpcore.backends.cuda.tiling import SEGMENT_SIDE, SIDE, SMALLEST_SIDE, is_narrow, is_thin, span
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, Node, Rows, node, rewrite

# About four blocks for each multiprocessor. It is fixed, so shapes alone set the order of a sum.
_BLOCKS, _MOST_SLICES = 512, 256
AT_ONCE = 16
"""The terms of a "tile_sum" that a block asks for before it waits."""
_PARTIAL_SUMS = 128
# A sum of up to this many terms is over before another launch could begin.
_BRIEF_SUM = 256


def fold_whole_tiles(graph: Graph) -> Graph:
    """A reduction of all of a weight or vector leaves one "partial" for each block.

    Blocks can then share out its columns with no launch to finish each row.
    """

    def rule(n: Node) -> Node:
        if n.op not in prim.REDUCTIONS or n.shape != (1, 1):
            return n
        (x,) = n.args
        if n.attr == 0 and x.op == n.op and x.attr == 1 and isinstance(x.rows, int):
            (x,) = x.args
        elif n.attr == 0:
            return n
        partial = node("partial", (x,), (x.rows, 1), n.dtype, n.op)
        return node("combine", (partial,), n.shape, n.dtype, n.op)

    return rewrite(graph, rule)


def is_of_whole_tile(partial: Node) -> bool:
    return partial.width < partial.args[0].width


def slice_long_sums(graph: Graph, scale: Scale) -> Graph:
    """Sum over a long batch in slices, or a few blocks would each walk the whole of it.

    A "tile_sum" adds up the rows of its argument that lie as far apart as its attribute says.
    """

    def rule(n: Node) -> Node:
        if not n.args or not isinstance(axis := n.args[0].rows, Rows):
            return n
        if n.op == "matmul" and n.attr == "tn":
            return _sliced_product(n, scale)
        if n.op == "sum" and n.attr == 0 and scale.rows(axis) > MEDIUM:
            partial = node("partial", n.args, n.args[0].shape, n.dtype, n.op)
            return prim.reduce(n.op, _tile_sum(partial, _PARTIAL_SUMS), 0)
        return n

    return rewrite(graph, rule)


def _tile_sum(stack: Node, height: int) -> Node:
    return node("tile_sum", (stack,), (height, stack.width), stack.dtype, height)


def _sliced_product(n: Node, scale: Scale) -> Node:
    """A "sliced_product" stacks the slices' results, each padded to the height in its attribute."""
    a, b = n.args
    down, across = -(-a.width // SIDE), -(-b.width // SIDE)
    height = down * SIDE if down > 1 else max(SMALLEST_SIDE, span(a.width))
    wanted = _BLOCKS // (down * across * scale.members)
    if (slices := min(_MOST_SLICES, wanted, scale.rows(a.rows) // SHORT)) < 2:
        return n
    stack = node("sliced_product", n.args, (slices * height, b.width), n.dtype, height)
    if slices > 2 * AT_ONCE:
        stack = _tile_sum(stack, AT_ONCE * height)
    return node("tile_sum", (stack,), n.shape, n.dtype, height)


def segment_wide_sums(graph: Graph, scale: Scale) -> Graph:
    """Cut the sums of a short batch's products too, if they have too few tiles to fill a card.

    "segmented_product" has the results side by side, as far apart as their "segment_sum" says.
    """

    def rule(n: Node) -> Node:
        if n.op != "matmul" or not isinstance(n.rows, Rows) or n.dtype != "float32":
            return n
        inner, rows, across = n.args[0].width, scale.rows(n.rows), -(-n.width // SEGMENT_SIDE)
        tiles = -(-rows // tiling.SEGMENTED.rows) * across * scale.members
        segments = min(_BLOCKS // 2 // tiles, inner // SEGMENT_SIDE)
        if segments < 2 or inner <= _BRIEF_SUM or rows >= MEDIUM or is_thin(n, scale):
            return n
        segments, apart = -(-inner // segment_length(inner, segments)), across * SEGMENT_SIDE
        parted = node("segmented_product", n.args, (n.rows, segments * apart), n.dtype, n.attr)
        return node("segment_sum", (parted,), n.shape, n.dtype, apart)

    return rewrite(graph, rule)


def segment_length(inner: int, segments: int) -> int:
    return -(-inner // (segments * SEGMENT_SIDE)) * SEGMENT_SIDE


def prepare_operands(graph: Graph, scale: Scale, precision: str, weights_stand: bool) -> Graph:
    """Where many blocks read a product's weights, split them once: see `splits`.

    The pieces follow the left operand in the product's arguments.
    """

    def rule(n: Node) -> Node:
        if n.op not in tiling.PRODUCTS or n.dtype != "float32" or is_thin(n, scale):
            return n
        if precision == "bf16":
            # Whatever makes an operand stores it so, which halves the traffic.
            halved = tuple(prim.astype(arg, splits.BFLOAT16) for arg in n.args)
            return node(n.op, halved, n.shape, n.dtype, n.attr)
        a, b = n.args
        if n.op != "matmul" or n.attr == "tn":
            return n
        if scale.rows(n.rows) < (SHORT if weights_stand else MEDIUM):
            return n
        # bfloat16 passes from one product to the next without changing hands among threads.
        is_chained = is_narrow(n) and precision == "full"
        split = (splits.AS_BFLOAT16 if is_chained else splits.AS_TF32)[precision]
        pieces, form = split.of(b), n.attr
        if split.format == splits.TF32 and form == "nn":
            pieces, form = [prim.transpose(piece) for piece in pieces], "nt"
        return node(n.op, (a, *pieces), n.shape, n.dtype, form)

    return rewrite(graph, rule)
