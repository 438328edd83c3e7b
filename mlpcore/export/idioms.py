"""Finding the formulas that ONNX has an operator for, wherever a graph computes one.

A formula is recorded to see what it looks like, so none is spelled out here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from mlpcore import formulas
from mlpcore.architecture import ROWS
from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph.nodes import Node
from mlpcore.backends.graph.primitives import FLOATS
from mlpcore.backends.graph.recorded import Recorded, placeholder
from mlpcore.export.operators import is_fixed, operator

# In a pattern, this constant stands for the formula's setting, such as a slope or ε.
_ANY_SETTING = 0.8125


@dataclass(frozen=True)
class _Idiom:
    formula: Callable[..., Recorded]
    written: Callable[..., Recorded]
    """Takes the formula's arrays, and its setting by the name of the attribute."""
    vectors: int = 0
    """How many vectors of weights the formula takes after the batch."""
    attribute: str | None = None
    """Where ONNX keeps the formula's last argument, if that is a number."""


def _as(op: str, **attributes: Any) -> Callable[..., Recorded]:
    return partial(operator, op, **attributes)


_ALWAYS = (
    _Idiom(formulas.relu, _as("Relu")),
    _Idiom(formulas.sigmoid, _as("Sigmoid")),
    _Idiom(formulas.softmax, _as("Softmax")),
    _Idiom(formulas.log_softmax, _as("LogSoftmax")),
)
# For float64, ONNX Runtime lacks these, or an attribute would be rounded to float32.
# Some also lack the guards that our formulas have against overflow.
_FLOAT32 = (
    _Idiom(formulas.leaky_relu, _as("LeakyRelu"), attribute="alpha"),
    _Idiom(formulas.elu, _as("Elu")),
    _Idiom(formulas.elu, _as("Elu"), attribute="alpha"),
    _Idiom(formulas.selu, _as("Selu")),
    _Idiom(formulas.gelu, _as("Gelu")),
    _Idiom(formulas.gelu_tanh, _as("Gelu", approximate="tanh")),
    _Idiom(formulas.silu, lambda z: z * operator("Sigmoid", z)),
    _Idiom(formulas.mish, _as("Mish")),
    _Idiom(formulas.softplus, _as("Softplus")),
    _Idiom(formulas.batch_norm, _as("BatchNormalization"), 4, "epsilon"),
    _Idiom(formulas.layer_norm, _as("LayerNormalization"), 2, "epsilon"),
    _Idiom(formulas.rms_norm, _as("RMSNormalization"), 1, "epsilon"),
)


def recognized(value: Node, literal: bool) -> Node | None:
    """`value` by way of ONNX's own operator, if it is the result of such a formula."""
    if value.dtype not in FLOATS:
        return None
    for idiom in _ALWAYS + (_FLOAT32 if value.dtype == "float32" and not literal else ()):
        pattern, holes = _pattern(idiom, value.dtype)
        if (found := _aligned(pattern, value)) is None:
            continue
        batch, *vectors = (found[hole] for hole in holes[: 1 + idiom.vectors])
        fit = (is_fixed(v) and v.shape == (1, value.width) and v.op != "constant" for v in vectors)
        if (batch.shape, batch.dtype) != (value.shape, value.dtype) or not all(fit):
            continue
        arrays = [Recorded(batch), *(Recorded(vector, 1) for vector in vectors)]
        setting = {idiom.attribute: found[holes[-1]].attr} if idiom.attribute else {}
        # Equal computations are the same node, which makes this a proof.
        if idiom.formula(xp, *arrays, *setting.values()).node is value:
            return idiom.written(*arrays, **setting).node
    return None


@cache
def _pattern(idiom: _Idiom, dtype: str) -> tuple[Node, list[Node]]:
    """The formula on stand-ins, and those: the batch, the vectors, and last the setting."""
    arrays = [placeholder("batch", (ROWS, 3), dtype)]
    arrays += [placeholder(f"vector {i}", (3,), dtype) for i in range(idiom.vectors)]
    setting = [_ANY_SETTING] if idiom.attribute else []
    result = idiom.formula(xp, *arrays, *setting)
    return result.node, [each.node for each in (*arrays, xp.asarray(_ANY_SETTING, dtype))]


def _aligned(pattern: Node, value: Node) -> dict[Node, Node] | None:
    """What stands in each place of the pattern, if the operations are the same."""
    found: dict[Node, Node] = {}
    waiting = [(pattern, value)]
    while waiting:
        expected, actual = waiting.pop()
        if expected in found:
            continue
        found[expected] = actual
        if expected.op != "input":
            if expected.op != actual.op:
                return None
            waiting += zip(expected.args, actual.args, strict=True)
    return found
