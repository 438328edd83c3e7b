"""Replays a graph on any Array API library. It is the reference for generated code."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mlpcore.backends.dispatch import Array, Namespace, to_host
from mlpcore.backends.graph import expansions
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Axis, Graph, Node, Rows


class Interpreter:
    """A graph, ready to run on one library and device. Inputs and results are matrices."""

    def __init__(self, graph: Graph, xp: Namespace, device: Any = None) -> None:
        self.graph, self.xp, self.device = graph, xp, device
        nodes = graph.nodes()
        self._inputs = [node for node in nodes if node.op == "input"]
        self._fixed = {
            node: RULES[node.op](_Run(xp, device, {}), node)
            for node in nodes
            if node.op in ("constant", "array")
        }
        # Each step lists the values that it is the last to read, so that memory is freed early.
        self._steps: dict[Node, list[Node]] = {
            node: [] for node in nodes if node.op != "input" and node not in self._fixed
        }
        last_reader = {arg: node for node in nodes for arg in node.args}
        for value in last_reader.keys() - set(graph.values()):
            self._steps[last_reader[value]].append(value)

    def __call__(self, inputs: Mapping[str, Array], rows: Mapping[Rows, int]) -> dict[str, Array]:
        run = _Run(self.xp, self.device, rows)
        values = self._fixed | {node: inputs[node.attr] for node in self._inputs}
        # Compiled code gives infinity and NaN without a warning, and so does this.
        with np.errstate(all="ignore"):
            for node, dead in self._steps.items():
                values[node] = RULES[node.op](run, node, *[values[arg] for arg in node.args])
                for value in dead:
                    del values[value]
        return {name: values[node] for name, node in self.graph.items()}


class _Run:
    def __init__(self, xp: Namespace, device: Any, rows: Mapping[Rows, int]) -> None:
        self.xp, self.device, self.rows = xp, device, rows

    def length(self, axis: Axis) -> int:
        return axis if isinstance(axis, int) else self.rows[axis]

    def shape(self, node: Node) -> tuple[int, int]:
        return self.length(node.rows), node.width

    def array(self, value: Any, dtype: str) -> Array:
        return self.xp.asarray(np.array(value, dtype), device=self.device)

    def count(self, length: int, dtype: str) -> Array:
        return self.xp.arange(length, dtype=getattr(self.xp, dtype), device=self.device)

    def within(self, index: Array, length: int) -> Array:
        # On CuPy, `clip` would wait for the card.
        return self.xp.minimum(self.xp.maximum(index[:, 0], 0), length - 1)


def _constant(run: _Run, node: Node) -> Array:
    with np.errstate(over="ignore"):
        return run.array([[node.attr]], node.dtype)


def _matmul(run: _Run, node: Node, a: Array, b: Array) -> Array:
    return (a.T if node.attr == "tn" else a) @ (b.T if node.attr == "nt" else b)


def _reduce(run: _Run, node: Node, x: Array) -> Array:
    if node.op == "sum" and node.attr == 0 and node.dtype == "float32" and run.xp is np:
        # NumPy adds rows one by one, which loses digits in float32.
        return np.sum(x, axis=0, keepdims=True, dtype=np.float64).astype(np.float32)
    return getattr(run.xp, node.op)(x, axis=node.attr, keepdims=True)


def _scatter_add(run: _Run, node: Node, values: Array, index: Array) -> Array:
    xp, shape = run.xp, run.shape(node)
    index = run.within(index, shape[0])
    # The standard has no scatter. NumPy and CuPy do, and other libraries go through the host.
    if hasattr(xp.add, "at"):
        total = xp.zeros(shape, dtype=values.dtype)
        xp.add.at(total, index, values)
        return total
    on_host = _scatter_add(_Run(np, None, run.rows), node, to_host(values), to_host(index)[:, None])
    return run.array(on_host, node.dtype)


def _standard(run: _Run, node: Node, *args: Array) -> Array:
    return getattr(run.xp, node.op)(*args)


RULES: dict[str, Callable[..., Array]] = dict.fromkeys(prim.ELEMENTWISE, _standard) | {
    "constant": _constant,
    "array": lambda run, node: run.array(prim.array_value(node), node.dtype),
    "row_count": lambda run, node: run.array([[run.length(node.attr)]], node.dtype),
    "row_index": lambda run, node: run.count(run.length(node.rows), node.dtype)[:, None],
    "column_index": lambda run, node: run.count(node.width, node.dtype)[None, :],
    "erf": lambda run, node, x: expansions.erf(run.xp, x),
    "astype": lambda run, node, x: run.xp.astype(x, getattr(run.xp, node.dtype)),
    "broadcast": lambda run, node, x: run.xp.broadcast_to(x, run.shape(node)),
    "stop_gradient": lambda run, node, x: x,
    "sum": _reduce,
    "max": _reduce,
    "matmul": _matmul,
    "transpose": lambda run, node, x: x.T,
    "columns": lambda run, node, x: run.xp.take(x, run.array(node.attr, "int64"), axis=1),
    "concat": lambda run, node, *parts: run.xp.concat(parts, axis=1),
    "gather": lambda run, node, table, index: run.xp.take(
        table, run.within(index, table.shape[0]), axis=0
    ),
    "scatter_add": _scatter_add,
}
