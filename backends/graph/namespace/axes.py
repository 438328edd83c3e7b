"""How the axes that users name lie in a two-dimensional node."""

import operator

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.recorded import Recorded, RecordingError

Axes = int | tuple[int, ...] | None


def axes_of(x: Recorded, axis: Axes) -> list[int]:
    """Axis arguments as positions, last first."""
    every = range(x.ndim)
    named = every if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if any(not -x.ndim <= operator.index(a) < x.ndim for a in named):
        raise ValueError(f"an array of shape {x.shape} has no axis {axis}")
    return sorted({every[a] for a in named}, reverse=True)


def matrix_axis(x: Recorded, axis: int) -> int:
    """The axis of `x.node` that an axis of `x` runs along."""
    return axis if x.ndim == 2 else int(x.node.rows == 1)


def one_axis(x: Recorded, axis: int | None, operation: str) -> int:
    if axis is None and x.ndim != 1:
        raise RecordingError(f"xp.{operation} of a matrix needs an axis")
    return axes_of(x, axis)[0]


def positions(x: Recorded, axis: int) -> Recorded:
    """Each element's position along an axis, in a shape that broadcasts against `x`."""
    if matrix_axis(x, axis) == 0:
        return Recorded(prim.row_index(x.node.rows), x.ndim)
    return Recorded(prim.column_index(x.node.width), x.ndim)
