"""Finds the constants that differ between recordings of one function, and makes them inputs."""

from collections.abc import Hashable
from typing import Any

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, rewrite

_MOST_FORMS = 32
_MOST_RECENT = 8  # objectives may take turns


class VaryingConstants:
    """A captured number that keeps changing then costs one more compilation, not one each."""

    def __init__(self) -> None:
        self._forms: dict[Hashable, tuple[dict[int, Any], set[int]]] = {}
        self._recent: dict[Hashable, tuple[Graph, dict[str, Any]]] = {}

    def lift(self, graph: Graph) -> tuple[Graph, dict[str, Any]]:
        """The graph with inputs for the constants seen to vary, and their present values."""
        key = tuple(graph.items())
        if key not in self._recent:
            if len(self._recent) >= _MOST_RECENT:
                del self._recent[next(iter(self._recent))]
            self._recent[key] = self._lifted(graph)
        return self._recent[key]

    def _lifted(self, graph: Graph) -> tuple[Graph, dict[str, Any]]:
        nodes, (lines, results) = graph.nodes(), graph.listing()
        present = {i: n for i, n in enumerate(nodes) if n.op in ("constant", "array")}
        blanked = tuple(line[:-1] if i in present else line for i, line in enumerate(lines))
        if len(self._forms) > _MOST_FORMS:
            self._forms.clear()
        first, varying = self._forms.setdefault((blanked, *results.items()), (present, set()))
        if found := {i for i, n in present.items() if n is not first[i]} - varying:
            varying |= found
            self._recent.clear()
        names = {present[i]: f"varying/{i}" for i in varying}
        lifted = rewrite(
            graph, lambda n: prim.input_(names[n], n.shape, n.dtype) if n in names else n
        )
        return lifted, {
            name: n.attr if n.op == "constant" else prim.array_value(n) for n, name in names.items()
        }
