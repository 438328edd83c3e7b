"""Changes to a graph that suit it to a GPU, made before it is scheduled."""

from collections.abc import Set

from mlpcore.backends.cuda.parts import SIDE, SMALLEST_SIDE, span
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, Node, Rows, node, rewrite

# About two blocks for each multiprocessor. It is fixed, so shapes alone set the order of a sum.
_BLOCKS, _MOST_SLICES = 256, 128


def slice_long_sums(graph: Graph, long: Set[Rows]) -> Graph:
    """Sum over a long batch in slices, or a few blocks would each walk the whole of it.

    A "tile_sum" adds up the rows of its argument that lie as far apart as its attribute says.
    """

    def rule(n: Node) -> Node:
        if n.op == "matmul" and n.attr == "tn" and n.args[0].rows in long:
            return _sliced_product(n)
        if n.op == "sum" and n.attr == 0 and n.args[0].rows in long:
            partial = node("partial", n.args, n.args[0].shape, n.dtype, n.op)
            slices = node("tile_sum", (partial,), (_MOST_SLICES, n.width), n.dtype, _MOST_SLICES)
            return prim.reduce(n.op, slices, 0)
        return n

    return rewrite(graph, rule)


def _sliced_product(n: Node) -> Node:
    """A "sliced_product" stacks the slices' results, each padded to the height in its attribute."""
    a, b = n.args
    down, across = -(-a.width // SIDE), -(-b.width // SIDE)
    height = down * SIDE if down > 1 else max(SMALLEST_SIDE, span(a.width))
    slices = min(_MOST_SLICES, -(-_BLOCKS // (down * across)))
    stack = node("sliced_product", n.args, (slices * height, b.width), n.dtype, height)
    return node("tile_sum", (stack,), n.shape, n.dtype, height)
