"""How much a graph computes, which chooses the device and the length of a native call."""

from collections import Counter
from collections.abc import Mapping

from mlpcore.backends.graph.nodes import Axis, Graph, Rows

# One native call does about this many multiply-adds at most, so Ctrl-C is heard soon.
CALL_WORK = 1 << 32
# Values outside products wait on memory or on slow instructions: each takes as long as this many.
_VALUE_TIME = 8


class Work:
    def __init__(self, graph: Graph) -> None:
        self._products: Counter[Axis] = Counter()
        self._values: Counter[Axis] = Counter()
        for node in graph.nodes():
            if node.op == "matmul":
                left = node.args[0]
                self._products[left.rows] += left.width * node.width
            elif node.op != "input":
                self._values[node.rows] += node.width

    def operations(self, rows: Mapping[Rows, int]) -> int:
        """The multiply-adds at these row counts, and one for each other value."""
        return _total(self._products, rows) + _total(self._values, rows)

    def time(self, rows: Mapping[Rows, int]) -> int:
        """The multiply-adds that take about as long."""
        return _total(self._products, rows) + _VALUE_TIME * _total(self._values, rows)

    def time_per_row(self, axis: Rows) -> int:
        return self._products[axis] + _VALUE_TIME * self._values[axis]


def _total(per_row: Counter[Axis], rows: Mapping[Rows, int]) -> int:
    return sum(n * (axis if isinstance(axis, int) else rows[axis]) for axis, n in per_row.items())
