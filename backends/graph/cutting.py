"""Cuts a graph wherever rows are crossed, so that each process can hold some of a batch's rows."""

from collections import defaultdict
from dataclasses import dataclass, field

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, Node, Rows, node, reduces_rows, rewrite
from mlpcore.backends.graph.schedule import is_cheap
from mlpcore.backends.graph.stages import LEAVES


@dataclass
class Piece:
    """A graph to run on one's own rows. Later pieces take its results as inputs, by name."""

    graph: Graph = field(default_factory=Graph)
    crossings: dict[str, Node] = field(default_factory=dict)
    """The results that must be combined with the other processes' first."""


def count_name(axis: Rows) -> str:
    """The input that holds the rows of the whole batch."""
    return f"/count of {axis.name}"


def first_name(axis: Rows) -> str:
    """The input that holds the place of one's first row in the whole batch."""
    return f"/first of {axis.name}"


def looks_up_rows(graph: Graph) -> bool:
    """Whether it picks rows of a batch by position, which another process might hold."""
    return any(n.op == "gather" and isinstance(n.args[0].rows, Rows) for n in graph.nodes())


def cut(graph: Graph) -> list[Piece]:
    """The last piece gives the graph's own results, so no other changes an input in place."""
    graph = rewrite(graph, _of_whole_batch)
    nodes = graph.nodes()
    names = {n: f"/handed on {number}" for number, n in enumerate(nodes)}
    homes, last = _homes(graph)
    pieces = [Piece() for _ in range(last + 1)]
    made: list[dict[Node, Node]] = [{} for _ in pieces]

    def value(n: Node, turn: int) -> Node:
        if n.op in LEAVES:
            return n
        if turn in homes[n]:
            return made[turn][n]
        first = min(homes[n])
        pieces[first].graph[names[n]] = made[first][n]
        if reduces_rows(n):
            pieces[first].crossings[names[n]] = n
        return prim.input_(names[n], n.shape, n.dtype)

    for n in nodes:
        for turn in sorted(homes.get(n, ())):
            args = tuple(value(arg, turn) for arg in n.args)
            made[turn][n] = node(n.op, args, n.shape, n.dtype, n.attr)
    pieces[last].graph |= {name: value(result, last) for name, result in graph.items()}
    return pieces


def _of_whole_batch(n: Node) -> Node:
    if n.op == "row_count":
        return prim.input_(count_name(n.attr), n.shape, n.dtype)
    if n.op == "row_index" and isinstance(n.rows, Rows):
        first = prim.input_(first_name(n.rows), (1, 1), "int64")
        return prim.elementwise("add", n, prim.astype(first, n.dtype))
    return n


def _homes(graph: Graph) -> tuple[dict[Node, set[int]], int]:
    """The pieces that compute each operation, and the number of the last piece.

    Crossings come as early as they can, and all else when it is first needed.
    """
    nodes = graph.nodes()
    ready: dict[Node, int] = {}
    for n in nodes:
        ready[n] = max((ready[arg] for arg in n.args), default=0) + reduces_rows(n)
    last = max(ready.values())
    needed: dict[Node, set[int]] = defaultdict(set, {n: {last} for n in graph.values()})
    # A product reads its operands from memory, so they are stored in any case.
    operands = {arg for n in nodes if n.op == "matmul" for arg in n.args}
    homes = {}
    for n in reversed(nodes):
        if n.op in LEAVES:
            continue
        if reduces_rows(n):
            homes[n] = {ready[n] - 1}
        elif n.op in prim.ELEMENTWISE and is_cheap(n) and n not in operands:
            homes[n] = needed[n]
        else:
            homes[n] = {min(needed[n])}
        for arg in n.args:
            needed[arg] |= homes[n]
    return homes, last
