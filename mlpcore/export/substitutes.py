"""The primitives that ONNX or ONNX Runtime lacks, in terms of those that both have."""

import math
from collections.abc import Callable

from mlpcore.backends.graph import expansions
from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Node
from mlpcore.backends.graph.recorded import Recorded
from mlpcore.export.operators import operator


def _expm1(x: Recorded) -> Recorded:
    # Near 0, the rounding of eˣ cancels in the quotient.
    grown = xp.exp(x)
    near = xp.where(grown == 1, x, (grown - 1) * (x / xp.log(grown)))
    return xp.where(abs(x) < 1, near, grown - 1)


def _log1p(x: Recorded) -> Recorded:
    whole = 1 + x
    return xp.where((whole == 1) | (x == math.inf), x, xp.log(whole) * (x / (whole - 1)))


def _is_negative(x: Recorded) -> Recorded:
    """Also for −0."""
    return (x < 0) | (1 / x < 0)


def _copysign(size: Recorded, sign: Recorded) -> Recorded:
    return abs(size) * (1 - 2 * xp.astype(_is_negative(sign), sign.dtype))


def _atan2(y: Recorded, x: Recorded) -> Recorded:
    low, high = xp.minimum(abs(x), abs(y)), xp.maximum(abs(x), abs(y))
    slope = xp.where(high == 0, 0, xp.where(low == high, 1, low / high))
    angle = xp.astype(operator("Atan", xp.astype(slope, xp.float32)), x.dtype)
    if x.dtype == xp.float64:  # add the tangent of the angle that is left
        sine, cosine = xp.sin(angle), xp.cos(angle)
        angle = angle + (slope * cosine - sine) / (cosine + slope * sine)
    angle = xp.where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return xp.copysign(xp.where(_is_negative(x), math.pi - angle, angle), y)


def _counted(flag: Recorded) -> Recorded:
    return xp.astype(flag, xp.int32)


_ALWAYS: dict[str, Callable[..., Recorded]] = {
    "expm1": _expm1,
    "log1p": _log1p,
    "copysign": _copysign,
    "atan2": _atan2,
    "stop_gradient": lambda x: x,
}
# By the dtype of the last operand.
_FOR_DTYPE: dict[tuple[str, str], Callable[..., Recorded]] = {
    ("erf", "float64"): lambda x: expansions.erf(xp, x),
    ("negative", "uint32"): lambda x: 0 - x,
    ("where", "uint32"): lambda condition, a, b: b + xp.astype(condition, xp.uint32) * (a - b),
    ("where", "bool"): lambda condition, a, b: (condition & a) | (~condition & b),
    ("less", "bool"): lambda a, b: _counted(a) < _counted(b),
    ("less_equal", "bool"): lambda a, b: _counted(a) <= _counted(b),
}


def substituted(value: Node) -> Node | None:
    if not value.args:
        return None
    function = _ALWAYS.get(value.op) or _FOR_DTYPE.get((value.op, value.args[-1].dtype))
    return function and prim.broadcast(function(*map(Recorded, value.args)).node, value.shape)
