"""Finds the constants that differ between recordings of one function, and makes them inputs."""

from collections.abc import Hashable
from typing import Any

from mlpcore.backends.bounded import BoundedDict
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, rewrite

_MOST_FORMS = 32
_MOST_RECENT = 8  # objectives may take turns


class VaryingConstants:
    """A captured number that keeps changing then costs one more compilation, not one each."""

    def __init__(self) -> None:
        self._forms = BoundedDict[Hashable, tuple[dict[int, Any], set[int]]](_MOST_FORMS)
        self._recent = BoundedDict[Hashable, tuple[Graph, dict[str, Any]]](_MOST_RECENT)

    def lift(self, graph: Graph) -> tuple[Graph, dict[str, Any]]:
        """The graph with inputs for the constants seen to vary, and their present values."""
        key = tuple(graph.items())
        if (lifted := self._recent.get(key)) is None:
            lifted = self._recent[key] = self._lifted(graph)
        return lifted

    def _lifted(self, graph: Graph) -> tuple[Graph, dict[str, Any]]:
        nodes, (lines, results) = graph.nodes(), graph.listing()
        present = {i: n for i, n in enumerate(nodes) if n.op in ("constant", "array")}
        blanked = tuple(line[:-1] if i in present else line for i, line in enumerate(lines))
        if (form := (blanked, *results.items())) not in self._forms:
            self._forms[form] = present, set()
        first, varying = self._forms[form]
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
