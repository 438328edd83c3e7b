"""Adding and removing axes, and joining arrays."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.namespace.axes import axes_of, matrix_axis, one_axis
from mlpcore.backends.graph.nodes import Axis, Rows
from mlpcore.backends.graph.recorded import (
    Recorded,
    RecordingError,
    common_dtype,
    lift,
    with_shape,
)

__all__ = ["concat", "expand_dims", "matrix_transpose", "reshape", "squeeze", "stack"]


def matrix_transpose(x: Recorded) -> Recorded:
    return x.T


def reshape(x: Recorded, shape: Sequence[Axis]) -> Recorded:
    x = lift(x)
    rest = [n for n in Counter(x.shape) - Counter(shape) if n != 1] or [1]
    return with_shape(x.node, tuple(rest[0] if n == -1 else n for n in shape))


def expand_dims(x: Recorded, axis: int = 0) -> Recorded:
    if not -x.ndim - 1 <= axis <= x.ndim:
        raise ValueError(f"an array of shape {x.shape} cannot gain an axis at {axis}")
    return x[(slice(None),) * (axis % (x.ndim + 1)) + (None,)]


def squeeze(x: Recorded, axis: int | tuple[int, ...]) -> Recorded:
    x = lift(x)
    gone = axes_of(x, axis)
    return with_shape(x.node, tuple(n for a, n in enumerate(x.shape) if a not in gone))


def concat(arrays: Sequence[Any], axis: int = 0) -> Recorded:
    dtype = common_dtype(*arrays)
    parts = [lift(x, dtype) for x in arrays]
    first = parts[0]
    if any(part.ndim != first.ndim for part in parts):
        raise ValueError(f"cannot join arrays of shapes {[part.shape for part in parts]}")
    if matrix_axis(first, one_axis(first, axis, "concat")) == 1:
        return Recorded(prim.concat([part.node for part in parts]), first.ndim)
    if any(isinstance(part.node.rows, Rows) for part in parts):
        raise RecordingError("joining rows cannot be recorded: for columns, pass axis=1")
    return concat([part.T for part in parts], 1).T


def stack(arrays: Sequence[Recorded], axis: int = 0) -> Recorded:
    return concat([expand_dims(lift(x), axis) for x in arrays], axis)
