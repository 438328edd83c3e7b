"""Reductions along axes."""

import math
from functools import reduce
from typing import Any

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.namespace.axes import Axes, axes_of, matrix_axis, one_axis, positions
from mlpcore.backends.graph.namespace.creation import asarray, astype
from mlpcore.backends.graph.namespace.elementwise import (
    divide,
    isnan,
    logical_not,
    multiply,
    sqrt,
    square,
    where,
)
from mlpcore.backends.graph.namespace.shapes import concat
from mlpcore.backends.graph.nodes import Rows
from mlpcore.backends.graph.recorded import Recorded, RecordingError, lift, select, with_shape

__all__ = [
    "all", "any", "argmax", "argmin", "count_nonzero", "max", "mean", "min", "prod", "std", "sum",
    "var",
]  # fmt: skip


def _reduction(op: str, x: Recorded, axis: Axes, keepdims: bool) -> Recorded:
    axes = axes_of(x, axis)
    result = reduce(lambda node, a: prim.reduce(op, node, matrix_axis(x, a)), axes, x.node)
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes]
    return with_shape(result, tuple(shape))


def _widened(x: Recorded) -> Recorded:
    """Only floats and int64 are reduced."""
    return x if x.node.dtype in prim.FLOATS else astype(x, "int64")


def sum(x: Recorded, axis: Axes = None, dtype: Any = None, keepdims: Any = False) -> Recorded:
    x = asarray(x, dtype)
    total = _reduction("sum", _widened(x), axis, keepdims)
    return total if dtype is None else astype(total, dtype)


def max(x: Recorded, axis: Axes = None, keepdims: Any = False) -> Recorded:
    x = lift(x)
    return astype(_reduction("max", _widened(x), axis, keepdims), x.dtype)


def _reversed(x: Recorded) -> Recorded:
    """Values in the opposite order. Negating would fail on unsigned and on the lowest integers."""
    x = lift(x)
    return -x if x.node.dtype in prim.FLOATS else ~x


def min(x: Recorded, axis: Axes = None, keepdims: Any = False) -> Recorded:
    return _reversed(max(_reversed(x), axis, keepdims))


def any(x: Recorded, axis: Axes = None, keepdims: Any = False) -> Recorded:
    return max(astype(astype(x, "bool"), "float32"), axis, keepdims) > 0


def all(x: Recorded, axis: Axes = None, keepdims: Any = False) -> Recorded:
    return ~any(logical_not(x), axis, keepdims)


def count_nonzero(x: Recorded, axis: Axes = None, keepdims: Any = False) -> Recorded:
    return sum(astype(x, "bool"), axis, keepdims=keepdims)


def prod(x: Recorded, axis: Axes = None, keepdims: Any = False) -> Recorded:
    x = _widened(lift(x))
    for position in axes_of(x, axis):
        while (length := x.shape[position]) != 1:
            if isinstance(length, Rows):
                raise RecordingError("a product over rows cannot be recorded: sum logarithms")
            half = length // 2
            parts = slice(half), slice(half, 2 * half)
            pairs = multiply(*(select(x, position, part) for part in parts))
            x = concat([pairs, select(x, position, -1)], position) if length % 2 else pairs
    return sum(x, axis, keepdims=keepdims)


def _count(x: Recorded, axis: Axes) -> Any:
    x = lift(x)
    dtype = x.node.dtype if x.node.dtype in prim.FLOATS else "float64"
    lengths = [x.shape[a] for a in axes_of(x, axis)]
    return math.prod(lift(n, dtype) if isinstance(n, Rows) else n for n in lengths)


def mean(x: Recorded, axis: Axes = None, keepdims: Any = False) -> Recorded:
    return divide(sum(x, axis, keepdims=keepdims), _count(x, axis))


def var(x: Recorded, axis: Axes = None, correction: float = 0, keepdims: Any = False) -> Recorded:
    squares = square(x - mean(x, axis, keepdims=True))
    return divide(sum(squares, axis, keepdims=keepdims), _count(x, axis) - correction)


def std(x: Recorded, axis: Axes = None, correction: float = 0, keepdims: Any = False) -> Recorded:
    return sqrt(var(x, axis, correction, keepdims))


def argmax(x: Recorded, axis: int | None = None, keepdims: Any = False) -> Recorded:
    x = lift(x)
    axis = one_axis(x, axis, "argmax")
    best = (x == max(x, axis, keepdims=True)) | isnan(x)
    return min(where(best, astype(positions(x, axis), "int64"), x.shape[axis]), axis, keepdims)


def argmin(x: Recorded, axis: int | None = None, keepdims: Any = False) -> Recorded:
    return argmax(_reversed(x), axis, keepdims)
