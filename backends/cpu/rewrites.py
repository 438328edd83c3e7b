"""Changes to a graph that suit it to a CPU, made before it is scheduled."""

from mlpcore.backends.graph.nodes import Graph, Node, Rows, node, rewrite

# The harmonic mean of its sides, up to which a gradient is smaller than a tile's activations.
_SMALL_SIDE = 96


def pack_right_operands(graph: Graph) -> Graph:
    """In A·Bᵀ, have B rearranged into "panels": the order in which the product reads it."""

    def rule(n: Node) -> Node:
        if n.op != "matmul" or n.attr != "nt":
            return n
        a, b = n.args
        return node(n.op, (a, node("panels", (b,), b.shape, b.dtype)), n.shape, n.dtype, n.attr)

    return rewrite(graph, rule)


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
