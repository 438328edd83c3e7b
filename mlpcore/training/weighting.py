"""The weight of each row, from sample weights and class weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mlpcore.architecture import ROWS
from mlpcore.backends.dispatch import Array, to_host
from mlpcore.inputs import host_array
from mlpcore.names import choose
from mlpcore.training.data import Column, Index, column

# The weights of many rows must have a finite sum.
_HEADROOM = 2.0**-32


def checked_weights(values: Array, dtype: str) -> Column:
    weights = column(values, "sample_weight", ROWS, dtype)
    if weights.values.shape[1] != 1:
        raise ValueError(
            f"sample_weight must have one number for each row, not shape {values.shape}"
        )
    largest = np.float64(np.finfo(dtype).max) * _HEADROOM
    weights.require(lambda v: (v >= 0) & (v < largest), f"weights must be from 0 to {largest:.0e}")
    return weights._replace(ndim=1)


def by_class(targets: Column, loss: str | None, n_out: int, table: Array) -> Array:
    """The weight of each row's class. With soft labels, their mean under the probabilities."""
    classes = _classes(targets, loss, n_out)
    return classes @ table if classes.ndim > 1 else table[classes]


def class_sizes(targets: Column, loss: str | None, n_out: int, counted: Index | slice) -> Array:
    """How many of the `counted` rows each class has."""
    classes = _classes(targets, loss, n_out)[counted]
    if classes.ndim > 1:
        return classes.sum(axis=0, dtype=float)
    return np.bincount(classes, minlength=max(2, n_out))


def _classes(targets: Column, loss: str | None, n_out: int) -> Array:
    """A vector of labels, or a matrix of probabilities."""
    values = to_host(targets.values)
    if loss == "binary_cross_entropy" and values.shape[1] == 1:
        return np.hstack([1 - values.astype(float), values])
    if loss != "cross_entropy" or values.shape[1] not in (1, max(2, n_out)):
        raise ValueError("class_weight needs a cross-entropy with one class for each row")
    return values if values.shape[1] > 1 else values[:, 0].astype(np.int64)


def class_table(class_weight: Any, sizes: Array) -> Array:
    """A weight for each class, given how many rows each has."""
    count = len(sizes)
    if isinstance(class_weight, str):
        choose("class_weight", class_weight, {"balanced": None})
        return sizes.sum() / np.count_nonzero(sizes) / np.where(sizes > 0, sizes, 1)
    if isinstance(class_weight, Mapping):
        if unknown := class_weight.keys() - range(count):
            raise ValueError(f"class_weight names {unknown}, but classes run from 0 to {count - 1}")
        class_weight = [class_weight.get(label, 1) for label in range(count)]
    table = host_array(class_weight, "class_weight").astype(float)
    if table.shape != (count,) or not np.all((table >= 0) & np.isfinite(table)):
        raise ValueError(f"class_weight must be {count} finite numbers, none negative")
    return table
