"""Checking the targets and weights that users give."""

import math
from typing import Any

import numpy as np
import scipy.sparse

from mlpcore.backends import dispatch
from mlpcore.estimators import cells
from mlpcore.estimators.cells import Floats, Values
from mlpcore.inputs import host_array


def read_targets(y: Any, rows: int, owner: str) -> Values:
    """A vector, or a matrix with a column for each output. Nothing in it may be missing."""
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None")
    values = _as_array(y)
    if values.ndim not in (1, 2) or len(values) != rows or not values.size:
        raise ValueError(f"X has {rows} rows, but y has shape {values.shape}")
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold labels or real numbers")
    names = getattr(y, "columns", None) if values.ndim == 2 else [getattr(y, "name", None)]
    for position, column in enumerate(values.reshape(rows, -1).T):
        name = position if names is None else names[position]
        label = "y" if name in (None, "") else f"column {name!r} of y"
        gaps = list(map(cells.is_missing, column)) if column.dtype == object else column != column
        if np.any(gaps):
            raise ValueError(f"{label} is missing (NaN) in row {np.argmax(gaps)}: drop such rows")
        if column.dtype.kind == "f":
            cells.checked("number", column, label)
    return values


def _as_array(y: Any) -> Values:
    if scipy.sparse.issparse(y):
        return np.asarray(y.toarray())
    if np.ma.is_masked(y):
        return np.asarray(np.ma.filled(y.astype(object), np.nan))
    values = dispatch.to_host(y)
    if values.dtype.kind == "U" and isinstance(y, list | tuple):
        # NumPy spells any numbers among text, and NaN too, as text.
        given = np.array(y, object)
        return values if all(isinstance(label, str) for label in given.flat) else given
    return values


def read_weights(sample_weight: Any, rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    given = host_array(sample_weight, "sample_weight").astype(float)
    if given.shape not in ((), (rows,)) or not np.all((given >= 0) & (given < math.inf)):
        raise ValueError(f"sample_weight must be {rows} finite numbers, none negative")
    if not given.any():
        raise ValueError("every row's weight is zero: at least one must be non-zero")
    return np.full(rows, given)
