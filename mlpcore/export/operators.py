"""ONNX operators as nodes of a recorded graph, so that they mix with the functions of `xp`."""

from typing import Any

from mlpcore.backends.graph.nodes import Node, Rows, node
from mlpcore.backends.graph.recorded import Recorded

OPERATOR = "operator"


def operator(op: str, *args: Recorded, dtype: str | None = None, **attributes: Any) -> Recorded:
    """The result has the shape of the first argument, and by default its dtype."""
    first, nodes = args[0].node, tuple(arg.node for arg in args)
    settings = op, tuple(attributes.items())
    return Recorded(node(OPERATOR, nodes, first.shape, dtype or first.dtype, settings))


def is_fixed(value: Node) -> bool:
    """Inference never crosses rows, so a value without them depends on weights alone."""
    return not isinstance(value.rows, Rows)
