"""Holding out rows for validation."""

from typing import Any

import numpy as np

from mlpcore.backends.dispatch import Array
from mlpcore.inputs import host_array
from mlpcore.randomness import generator
from mlpcore.training.data import Dataset, Index
from mlpcore.training.problem import Problem
from mlpcore.training.targets import classes_of


def chosen_rows(data: Dataset, rows: Any) -> Dataset:
    """The data with only these rows, given as positions or as a mask. Nothing is copied."""
    if len(data.lengths) != 1:
        raise ValueError("rows= needs data whose arrays all share their rows")
    ((axis, length),) = data.lengths.items()
    index = host_array(rows, "rows")
    if index.dtype == bool and index.shape == (length,):
        index = np.flatnonzero(index)
    if index.dtype.kind not in "iu" or index.ndim != 1 or not index.size:
        raise ValueError(f"rows must be some positions, or a mask of {length} truth values")
    if index.min() < 0 or index.max() >= length:
        raise ValueError(
            f"rows must lie from 0 to {length - 1}, not {index.min()} to {index.max()}"
        )
    return data.restricted({axis: index.astype(np.int64, copy=False)})


def split(problem: Problem, data: Dataset, fraction: float) -> tuple[Dataset, Dataset]:
    """Training and validation rows, at random; with classes, in the same share of each."""
    rng = generator(problem.model.clock.seed, "validation")
    classes = classes_of(data.columns[1], problem.supervised.name) if problem.supervised else None
    kept, held = {}, {}
    for axis, length in data.restricted({}).lengths.items():
        if length < 2:
            raise ValueError("one row cannot be split for validation")
        order = rng.permutation(length)
        if classes is not None:
            order = interleaved(order, classes)
        count = min(length - 1, max(1, round(fraction * length)))
        held[axis], kept[axis] = np.sort(order[:count]), np.sort(order[count:])
        if (chosen := data.subsets.get(axis)) is not None:
            # A row that was chosen twice must not land on both sides.
            kept[axis] = chosen[np.isin(chosen, kept[axis])]
            held[axis] = np.intersect1d(chosen, held[axis])
            if not (len(kept[axis]) and len(held[axis])):
                raise ValueError("too few rows were chosen to split them for validation")
    return data.restricted(kept), data.restricted(held)


def interleaved(order: Index, classes: Array) -> Index:
    """The rows in an order of which every beginning has each class in proportion."""
    order = order[np.argsort(classes[order], kind="stable")]
    _, firsts, sizes = np.unique(classes[order], return_index=True, return_counts=True)
    size = np.repeat(sizes, sizes)
    within = np.arange(len(order)) - np.repeat(firsts, sizes)
    # Each class's last row ranks after all others, so it is there to be learned.
    rank = np.where(within == size - 1, 2, (within + 0.5) / size)
    return order[np.argsort(rank, kind="stable")]
