"""The picture of a fit and its error, for one input or two."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from mlpcore.approximation.box import Floats
from mlpcore.extras import figure
from mlpcore.names import whole_number
from mlpcore.network import MLP

if TYPE_CHECKING:
    from mlpcore.approximation.target import Target


def draw(
    target: Target, network: MLP, worst: Floats, output: int, path: str | os.PathLike[str] | None
) -> Any:
    box, output = target.box, whole_number("output", output, 0, network.n_out - 1)
    if box.dimensions > 2:
        raise ValueError(f"plot shows functions of one input or two, not {box.dimensions}")
    # The grid passes through the worst point, however narrow the error is there.
    even = np.linspace(box.low, box.high, 2000 if box.dimensions == 1 else 150)
    ticks = [np.unique(column) for column in np.vstack([even, worst]).T]
    grid = np.meshgrid(*ticks)
    x = np.column_stack([axis.ravel() for axis in grid])
    exact, fitted = (values[:, output].reshape(grid[0].shape) for values in (target(x), network(x)))
    with figure(path, (8, 3.2)) as picture:
        show = _curves if box.dimensions == 1 else _maps
        left, right = picture.subplots(1, 2)
        show(left, right, ticks, exact, fitted, target.tol[output], worst)
        left.set_title("network")
        right.set_title("network − f")
    return picture


def _curves(
    left: Any,
    right: Any,
    ticks: list[Floats],
    exact: Floats,
    fitted: Floats,
    tol: float,
    at: Floats,
) -> None:
    (x,), error = ticks, fitted - exact
    left.plot(x, exact, color="0.8", linewidth=5, label="f")
    left.plot(x, fitted, label="network")
    right.axhspan(-tol, tol, color="0.92", label="tolerance")
    right.plot(x, error)
    right.plot(at, error[x == at], "rx", label="worst point")
    right.margins(y=0.2)
    left.legend()
    right.legend(loc="upper center", ncols=2, frameon=False)
    for axes in (left, right):
        axes.set_xlabel("x")


def _maps(
    left: Any,
    right: Any,
    ticks: list[Floats],
    exact: Floats,
    fitted: Floats,
    tol: float,
    at: Floats,
) -> None:
    error = fitted - exact
    limit = max(tol, np.abs(error).max())
    left.figure.colorbar(left.contourf(*ticks, fitted, levels=14))
    levels = np.linspace(-limit, limit, 11)
    right.figure.colorbar(right.contourf(*ticks, error, levels=levels, cmap="RdBu_r"))
    right.plot(*at, "kx", clip_on=False)
    for axes in (left, right):
        axes.set(xlabel="x₀", ylabel="x₁")
