"""Changes to a graph that suit it to a CPU, made before it is scheduled."""

from collections import Counter
from collections.abc import Mapping

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, Node, Rows, node, ordered, rewrite

# The harmonic mean of its sides, up to which a gradient is smaller than a tile's activations.
_SMALL_SIDE = 96


def fuse_multiply_add(graph: Mapping[str, Node]) -> Graph:
    """Turn ±a·b ± c into "fma" nodes, whose attribute has the two signs.

    LLVM would choose differently in each copy of a loop, and so round a row by its place in a tile.
    """
    nodes = ordered(graph.values())
    uses = Counter([*graph.values(), *(arg for n in nodes for arg in n.args)])
    new: dict[Node, Node] = {}
    for n in nodes:
        new[n] = node(n.op, tuple(new[arg] for arg in n.args), n.shape, n.dtype, n.attr)
        if n.op not in ("add", "subtract") or n.dtype not in prim.FLOATS:
            continue
        signs = (1, 1 if n.op == "add" else -1)
        for i, product in enumerate(n.args):
            if product.op == "multiply" and uses[product] == 1 and product.shape == n.shape:
                args = (*new[product].args, new[n.args[1 - i]])
                new[n] = node("fma", args, n.shape, n.dtype, (signs[i], signs[1 - i]))
    return Graph({name: new[result] for name, result in graph.items()})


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
