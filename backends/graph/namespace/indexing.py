"""Picking elements by indices that may depend on the data."""

from math import nan
from typing import Any

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.namespace.axes import one_axis, positions
from mlpcore.backends.graph.namespace.creation import astype
from mlpcore.backends.graph.namespace.elementwise import where
from mlpcore.backends.graph.namespace.reductions import sum
from mlpcore.backends.graph.namespace.shapes import concat
from mlpcore.backends.graph.nodes import Axis
from mlpcore.backends.graph.recorded import Recorded, RecordingError, lift, select

__all__ = ["take", "take_along_axis"]


def _wrapped(index: Recorded, length: Axis) -> tuple[Recorded, Recorded]:
    """An index with negative values counted from the end, and whether it is in range."""
    if index.node.dtype in (*prim.FLOATS, "bool"):
        raise RecordingError("indices must be integers: convert them with xp.astype(i, xp.int64)")
    index = where(index < 0, index + length, index)
    return index, (index >= 0) & (index < length)


def _marked(taken: Recorded, valid: Recorded) -> Recorded:
    # Compiled code cannot raise, so an index out of range shows as NaN.
    return where(valid, taken, nan) if taken.node.dtype in prim.FLOATS else taken


def take(x: Any, indices: Any, axis: int | None = None) -> Recorded:
    x, indices = lift(x), lift(indices)
    axis = one_axis(x, axis, "take")
    if indices.ndim != 1:
        raise ValueError(f"xp.take needs a vector of indices, not shape {indices.shape}")
    if indices.node.op == "array":
        return select(x, axis, prim.array_value(indices.node)[0])
    if axis == 1:
        return take_along_axis(x, indices[None, :], axis=1)
    index, valid = _wrapped(indices[:, None], x.shape[0])
    table = x if x.ndim == 2 else x[:, None]
    taken = _marked(Recorded(prim.gather(table.node, index.node)), valid)
    return taken if x.ndim == 2 else taken[:, 0]


def take_along_axis(x: Recorded, indices: Any, axis: int = -1) -> Recorded:
    x, indices = lift(x), lift(indices)
    if x.ndim == 1:
        return take(x, indices)
    if one_axis(x, axis, "take_along_axis") == 0:
        return take_along_axis(x.T, indices.T).T
    index, valid = _wrapped(indices, x.shape[1])
    picks = [positions(x, 1) == index[:, i : i + 1] for i in range(index.node.width)]
    taken = concat([sum(where(pick, x, 0), 1, keepdims=True) for pick in picks], 1)
    return _marked(astype(taken, x.dtype), valid)
