"""Derivatives of a row-wise function by its input's columns."""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from mlpcore.architecture import ROWS
from mlpcore.backends import dispatch, programs
from mlpcore.backends.dispatch import Array
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.gradients import crosses_rows, tangent
from mlpcore.backends.graph.nodes import Graph, Node, Rows, ordered, substitute
from mlpcore.backends.graph.recorded import Recorded, lift, placeholder, with_shape
from mlpcore.inputs import converted, host_array, real_array
from mlpcore.names import whole_number
from mlpcore.training import recording
from mlpcore.training.trainer import arrays_at

RowFunction = Callable[[Array], Array]


def derivative(f: RowFunction, *columns: int) -> RowFunction:
    """The function that gives ∂f/∂x[:, c], for each of `columns` in turn, in the shape of f(x).

    `f` is a network, or a function in which each row of the result depends on that row alone.
    """
    if not callable(f) or not columns:
        raise TypeError("derivative takes a function and at least one column: derivative(f, 0)")
    columns = tuple(whole_number("a column", column, 0) for column in columns)

    def derived(x: Array) -> Array:
        if not recording.active():
            return _evaluated(derived, x)
        return _recorded(f, columns, x if isinstance(x, Recorded) else lift(host_array(x, "x")))

    return derived


def _require_matrix(x: Array) -> None:
    if x.ndim != 2:
        raise ValueError(
            f"a derivative is taken at a matrix with a row for each point, not at shape "
            f"{tuple(x.shape)}: for points of one coordinate, pass x[:, None]"
        )


def _recorded(f: RowFunction, columns: tuple[int, ...], x: Recorded) -> Recorded:
    _require_matrix(x)
    if max(columns) >= x.node.width:
        raise ValueError(f"there is no column {max(columns)} in points of shape {x.shape}")
    current = recording.current()
    name, rows = f"variable {current.depth}", x.node.rows
    if not isinstance(rows, Rows):
        # On an axis of unknown length, whatever would mix fixed points shows as crossing rows.
        rows = Rows(f"points of {name}")
        current.stands_for[rows] = x.node.rows
    # A variable of its own, since `f` may also hold `x` as a constant.
    dtype = x.node.dtype if x.node.dtype in prim.FLOATS else "float64"
    variable = placeholder(name, (rows, x.node.width), dtype)
    current.depth += 1
    try:
        y = f(variable)
    finally:
        current.depth -= 1
    if not isinstance(y, Recorded) or y.node.rows != rows:
        raise ValueError("a function to differentiate must give a result for each row")
    slope = _slope(y.node, variable.node, columns, prim.astype(x.node, dtype))
    return with_shape(slope, slope.shape[: y.ndim])


@functools.lru_cache(maxsize=64)
def _slope(y: Node, variable: Node, columns: tuple[int, ...], x: Node) -> Node:
    if crosses_rows(y, variable):
        raise ValueError(
            "a derivative needs each row to depend on that row alone, "
            "which a mean over rows, or BatchNorm in training, does not allow"
        )
    reads = set(ordered([y]))
    if x in reads and variable not in reads:
        raise ValueError(
            "the function to differentiate ignores its argument and reads the points from outside, "
            "so its derivative would be 0: compute the result from the argument"
        )
    for column in columns:
        direction = np.eye(1, variable.width, column, dtype=variable.dtype)
        y = tangent(y, variable, prim.array(direction))
    axes = {cast(Rows, variable.rows): x.rows}
    return substitute({"slope": y}, {variable.attr: x}, axes)["slope"]


def _evaluated(derived: RowFunction, given: Any) -> Array:
    """Outside an objective: recorded, and replayed in the library of the input."""
    x = real_array(given, "x")
    _require_matrix(x)
    place, current = dispatch.place_of(x), recording.Recording({})
    dtype = "float32" if x.dtype == place.xp.float32 else "float64"
    slope = current.run(derived, placeholder("x", (ROWS, x.shape[1]), dtype))
    arrays = arrays_at(current.stores, place) | {"x": converted(x, place, dtype)}
    frame = programs.Interpreted(Graph(y=slope.node), place).bind(arrays, {ROWS: x.shape[0]})
    frame.run()
    return frame.arrays["y"] if slope.ndim == 2 else frame.arrays["y"][:, 0]
