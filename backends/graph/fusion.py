"""Multiply-adds as operations of their own, for both code generators."""

from collections import Counter
from collections.abc import Mapping

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, Node, node, ordered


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
