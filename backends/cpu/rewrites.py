"""Changes to a graph that suit it to a CPU, made before it is scheduled."""

from collections import defaultdict

from mlpcore.backends.graph.nodes import Graph, Node, Rows, node, rewrite

# The harmonic mean of its sides, up to which a gradient is smaller than a tile's activations.
_SMALL_SIDE = 96
# A weight with a shorter side is soon packed.
_LEAST_UNPACKED = 32


def pack_right_operands(graph: Graph, weights_change: bool) -> Graph:
    """In A·Bᵀ, have B rearranged into "panels": the order in which the product reads it.

    If that would be done at each step, B follows as a third argument, for small batches to take
    `unpacked`. The attribute of "panels" then has the axes of the batches.
    """
    batches: dict[Node, dict[Rows, None]] = defaultdict(dict)
    for n in graph.nodes() if weights_change else ():
        if n.op == "matmul" and n.attr == "nt" and isinstance(n.rows, Rows):
            b = n.args[1]
            if min(b.width, n.width) >= _LEAST_UNPACKED and b.op != "paired":
                batches[b][n.rows] = None

    def rule(n: Node) -> Node:
        if n.op != "matmul" or n.attr != "nt":
            return n
        a, b = n.args
        has_choice = isinstance(n.rows, Rows) and b in batches
        packed = node("panels", (b,), b.shape, b.dtype, tuple(batches[b]) if has_choice else None)
        return node(n.op, (a, packed, b) if has_choice else (a, packed), n.shape, n.dtype, n.attr)

    return rewrite(graph, rule)


def is_optional(panels: Node) -> bool:
    """Whether small batches do without these "panels"."""
    return panels.attr is not None


def split_small_gradients(graph: Graph) -> Graph:
    """Form a small Aᵀ·B over the batch as a "tile_product" for each tile, and their "tile_sum".

    Then A and B never leave the core that made them, and the small results travel in their place.
    """

    def rule(n: Node) -> Node:
        if n.op != "matmul" or n.attr != "tn" or not isinstance(n.args[0].rows, Rows):
            return n
        a, b = n.args
        if 2 * a.width * b.width > _SMALL_SIDE * (a.width + b.width):
            return n
        return node(
            "tile_sum", (node("tile_product", n.args, b.shape, n.dtype, "tn"),), n.shape, n.dtype
        )

    return rewrite(graph, rule)
