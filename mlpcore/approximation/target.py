"""The user's function, behind one checked call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mlpcore.approximation.box import Box, Floats
from mlpcore.approximation.result import ApproximationError
from mlpcore.inputs import host_array

MOST_ROWS = 1 << 16


def written(point: Floats) -> str:
    return f"x = [{', '.join(f'{value:.12g}' for value in point)}]"


class Target:
    """`f` on a box, with the tolerance of each output."""

    def __init__(self, f: Callable[[Floats], Any], box: Box, tol: Any) -> None:
        if not callable(f):
            raise TypeError(f"f must be a function of an array of rows, not {f!r}")
        given = host_array(tol, "tol")
        if given.dtype == bool or given.ndim > 1 or not np.all(np.isfinite(given) & (given > 0)):
            raise ValueError(f"tol must be a finite number above 0, or one for each output: {tol}")
        self.f, self.box = f, box
        self.outputs: int | None = None
        # More rows than inputs, so that a result with its axes swapped shows.
        x = np.linspace(box.low, box.high, 2 * box.dimensions + 35)
        try:
            outputs = self(x).shape[1]
        except ApproximationError:
            raise
        except (TypeError, ValueError, IndexError) as error:
            error.add_note(
                f"f was called with one array of shape {x.shape}, a row for each point. "
                "Wrap a function of single numbers as `lambda x: [f(*row) for row in x]`."
            )
            raise
        if given.ndim and len(given) != outputs:
            raise ValueError(f"tol has {len(given)} values, but f has {outputs} outputs")
        self.outputs, self.tol = outputs, np.broadcast_to(given, outputs).astype(np.float64)

    def __call__(self, x: Floats) -> Floats:
        """A finite matrix with a row for each point."""
        starts = range(0, len(x), MOST_ROWS)
        return np.concatenate([self._values(x[start : start + MOST_ROWS]) for start in starts])

    def _values(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):  # what NumPy would warn of is reported below
            given = host_array(self.f(x.copy()), "the result of f")
        if given.ndim > 2 or not given.size or given.shape[:1] not in ((), (len(x),)):
            raise ValueError(
                f"f gave shape {given.shape} for x of shape {x.shape}: it must give a value or a "
                "row of outputs for each row of x, whose inputs are x[:, 0], x[:, 1], ..."
            )
        y = np.empty((len(x), given.shape[1] if given.ndim == 2 else 1))
        y[...] = given.reshape(-1, y.shape[1])
        if self.outputs not in (None, y.shape[1]):
            raise ValueError(f"f gave {self.outputs} outputs at first, and then {y.shape[1]}")
        if not np.isfinite(y).all():
            row, column = np.argwhere(~np.isfinite(y))[0]
            found = "NaN" if np.isnan(y[row, column]) else "an infinite value"
            raise ApproximationError(
                f"f gave {found} at {written(x[row])}: it must be finite everywhere within "
                "the bounds, their edges included",
                "not finite",
            )
        return y
