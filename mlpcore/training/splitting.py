"""Holding out rows for validation."""

import numpy as np

from mlpcore.backends.dispatch import Array
from mlpcore.randomness import generator
from mlpcore.training.data import Dataset, Index
from mlpcore.training.problem import Problem
from mlpcore.training.targets import classes_of


def split(problem: Problem, data: Dataset, fraction: float) -> tuple[Dataset, Dataset]:
    """Training and validation rows, at random; with classes, in the same share of each."""
    rng = generator(problem.model.clock.seed, "validation")
    classes = classes_of(data.columns[1], problem.supervised.name) if problem.supervised else None
    kept, held = {}, {}
    for axis, length in data.lengths.items():
        chosen = data.subsets.get(axis)
        # A row that was chosen twice must not land on both sides.
        order = rng.permutation(length if chosen is None else np.unique(chosen))
        if len(order) < 2:
            raise ValueError("one row cannot be split for validation")
        if classes is not None:
            order = interleaved(order, classes)
        count = min(len(order) - 1, max(1, round(fraction * len(order))))
        held[axis], kept[axis] = np.sort(order[:count]), np.sort(order[count:])
        if chosen is not None:
            kept[axis] = chosen[np.isin(chosen, kept[axis])]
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
