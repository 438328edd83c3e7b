"""The graph: immutable, two-dimensional values that name the operation which makes them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from mlpcore.backends.locks import ForkSafeLock


@dataclass(frozen=True)
class Rows:
    """A row count that is known only at run time. Axes of one name have one length."""

    name: str = "rows"

    def __repr__(self) -> str:
        return self.name


Axis = int | Rows
Shape = tuple[Axis, int]


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One operation. Made by `node`, so that equal computations are the same object."""

    op: str
    args: tuple[Node, ...]
    shape: Shape
    dtype: str
    attr: Any

    @property
    def rows(self) -> Axis:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1]

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{list(self.shape)}>"


_interned: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()
_interning = ForkSafeLock()


def node(op: str, args: tuple[Node, ...], shape: Shape, dtype: str, attr: Any = None) -> Node:
    # By repr, NaN equals itself and -0.0 differs from 0.0.
    key = (op, tuple(map(id, args)), shape, dtype, repr(attr) if op == "constant" else attr)
    with _interning:
        found = _interned.get(key)
        if found is None:
            found = _interned[key] = Node(op, args, shape, dtype, attr)
    return found


def reduces_rows(n: Node) -> bool:
    """A sum or maximum over a batch, a weight's gradient, or a scatter into a table."""
    return not isinstance(n.rows, Rows) and any(isinstance(arg.rows, Rows) for arg in n.args)


def ordered(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """Everything that `roots` need, arguments first, looking no further than `stop` nodes."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        current, ready = stack.pop()
        if ready:
            order.append(current)
        elif current not in seen:
            seen.add(current)
            stack.append((current, True))
            if stop is None or not stop(current):
                stack.extend((arg, False) for arg in reversed(current.args))
    return order


Listing = list[tuple[str, tuple[int, ...], Shape, str, Any]]


class Graph(dict[str, Node]):
    """Named results, with all that they are computed from."""

    def nodes(self) -> list[Node]:
        return ordered(self.values())

    def inputs(self) -> dict[str, Node]:
        return {each.attr: each for each in self.nodes() if each.op == "input"}

    def listing(self) -> tuple[Listing, dict[str, int]]:
        """The graph as flat data: a line for each node, and the line of each result."""
        line = {each: number for number, each in enumerate(self.nodes())}
        lines = [(n.op, tuple(line[a] for a in n.args), n.shape, n.dtype, n.attr) for n in line]
        return lines, {name: line[result] for name, result in self.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        # Flat, because pickle recurses and graphs are deep.
        return _from_listing, self.listing()

    def __str__(self) -> str:
        lines, results = self.listing()
        text = [
            f"%{number} = {op}({', '.join(f'%{a}' for a in args)}) {dtype}{list(shape)}"
            + ("" if attr is None else f" {attr!r}")
            for number, (op, args, shape, dtype, attr) in enumerate(lines)
        ]
        return "\n".join(text + [f"{name!r} = %{number}" for name, number in results.items()])


def _from_listing(lines: Listing, results: Mapping[str, int]) -> Graph:
    nodes: list[Node] = []
    for op, args, shape, dtype, attr in lines:
        nodes.append(node(op, tuple(nodes[a] for a in args), shape, dtype, attr))
    return Graph({name: nodes[number] for name, number in results.items()})


def rewrite(graph: Mapping[str, Node], rule: Callable[[Node], Node]) -> Graph:
    """Rebuild a graph from its inputs up, passing each rebuilt node through `rule`."""
    new: dict[Node, Node] = {}
    for old in ordered(graph.values()):
        args = tuple(new[arg] for arg in old.args)
        same = old if args == old.args else node(old.op, args, old.shape, old.dtype, old.attr)
        new[old] = rule(same)
    return Graph({name: new[result] for name, result in graph.items()})


def substitute(
    graph: Mapping[str, Node], values: Mapping[str, Node], axes: Mapping[Rows, Axis] | None = None
) -> Graph:
    """The graph with the inputs of these names replaced, and these row axes renamed to match."""
    renamed: dict[Any, Axis] = {old: new for old, new in (axes or {}).items() if old != new}

    def rule(n: Node) -> Node:
        if n.op == "input" and n.attr in values:
            return values[n.attr]
        if n.rows in renamed:
            return node(n.op, n.args, (renamed[n.rows], n.width), n.dtype, n.attr)
        if n.op == "row_count" and n.attr in renamed:
            op = "constant" if isinstance(renamed[n.attr], int) else n.op
            return node(op, (), n.shape, n.dtype, renamed[n.attr])
        return n

    return rewrite(graph, rule)
