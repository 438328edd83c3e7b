"""What each loss accepts as targets."""

from collections.abc import Callable

import numpy as np

from mlpcore.architecture import ROWS
from mlpcore.backends.dispatch import Array, to_host
from mlpcore.training.data import Column, column

_DOMAINS: dict[str | None, list[tuple[Callable[[Array], Array], str]]] = {
    "poisson": [(lambda v: v >= 0, "counts cannot be negative")],
    "binary_cross_entropy": [
        (lambda v: (v >= 0) & (v <= 1), "binary_cross_entropy takes labels from 0 to 1")
    ],
    "cross_entropy": [
        (lambda v: v >= 0, "probabilities cannot be negative"),
        (
            lambda v: abs(v.sum(axis=1, keepdims=True, dtype=float) - 1) < 0.02,
            "each row of probabilities must sum to 1; "
            'for several labels at once use loss="binary_cross_entropy"',
        ),
    ],
}


def checked_targets(y: Array, loss: str | None, n_out: int, dtype: str) -> Column:
    """`loss` is the name of a built-in loss, or None for a user's."""
    if loss == "cross_entropy" and (y.ndim == 1 or y.shape[1:] == (1,)):
        return _labels(y, n_out)
    # A user's loss gets integers that cannot be one for each output as they are: as classes.
    are_classes = loss is None and y.dtype.kind in "iu" and n_out > 1 and y.shape[1:] != (n_out,)
    targets = column(y, "y", ROWS, "int64" if are_classes else dtype)
    targets.require_finite()
    for holds, expected in _DOMAINS.get(loss, ()):
        targets.require(holds, expected)
    return targets


def _labels(y: Array, classes: int) -> Column:
    if classes == 1:
        raise ValueError(
            "cross_entropy needs an output for each class: "
            'with a single output, use loss="binary_cross_entropy"'
        )
    labels = column(y, "y", ROWS, "int64")
    y = labels.to_check()
    if y.dtype.kind not in "iu" or y.min() < 0 or y.max() >= classes:
        labels.require(
            lambda v: (v >= 0) & (v < classes) & (np.floor(v) == v),
            f"cross_entropy on {classes} outputs takes whole labels from 0 to {classes - 1}",
        )
    return labels


def classes_of(targets: Column, loss: str | None) -> Array | None:
    """Each row's class, if the task is to classify."""
    are_labels = targets.dtype == "int64"
    if not are_labels and loss not in ("cross_entropy", "binary_cross_entropy"):
        return None
    values = to_host(targets.values)
    if values.shape[1] > 1:
        return values.argmax(axis=1)
    return (values[:, 0] if are_labels else values[:, 0] > 0.5).astype(np.int64)
