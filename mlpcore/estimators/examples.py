"""Prepared rows, to train on or to hold out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpcore.estimators.preparation import Preparation
from mlpcore.estimators.tables import Table, read_table
from mlpcore.estimators.tasks import Classification, Matrix, Task
from mlpcore.training.splitting import interleaved

# A sparse table of more values than this is made dense one batch at a time.
_MOST_DENSE_VALUES = 1 << 25


@dataclass
class Rows:
    x: Matrix
    y: Matrix
    weights: Matrix | None


def validation_rows(
    table: Table, preparation: Preparation, y: Matrix, weights: Matrix | None
) -> Rows:
    """The user's own. Of a sparse table too large to make dense, they are a sample."""
    examples = Examples(table, preparation, y, weights)
    rows = examples.usable
    if examples.x is None:
        rows = np.random.default_rng(0).permutation(rows)[: examples.most_held_out(len(rows))]
    return examples.take(rows)


class Examples:
    def __init__(
        self, table: Table, preparation: Preparation, y: Matrix, weights: Matrix | None
    ) -> None:
        self.table, self.preparation, self.y, self.weights = table, preparation, y, weights
        stays_sparse = table.is_sparse and table.rows * table.width > _MOST_DENSE_VALUES
        self.x = None if stays_sparse else preparation.transform(table)
        self.usable = np.arange(table.rows) if weights is None else np.flatnonzero(weights)
        """Rows of weight 0 count as absent."""

    def most_held_out(self, wanted: int) -> int:
        return min(wanted, max(100, _MOST_DENSE_VALUES // 4 // self.preparation.width))

    def take(self, rows: Matrix | slice) -> Rows:
        if self.x is None:
            x = self.preparation.transform(read_table(self.table.matrix[rows]))
        else:
            x = self.x[rows]
        return Rows(x, self.y[rows], None if self.weights is None else self.weights[rows])

    def shuffled(self, task: Task, rng: np.random.Generator) -> Matrix:
        """The rows that may be held out, in an order in which every stretch is stratified."""
        order = rng.permutation(self.usable)
        if not isinstance(task, Classification):
            return order
        labels = self.y[:, 0].astype(int)
        # A class's only row is always trained on.
        return interleaved(order[np.bincount(labels[order])[labels[order]] > 1], labels)

    def without(self, held_out: Matrix) -> Matrix:
        kept = np.zeros(self.table.rows, bool)
        kept[self.usable], kept[held_out] = True, False
        return np.flatnonzero(kept)


@dataclass
class Batches:
    """Dense batches of a large sparse table, in a new order each time they are looped over."""

    examples: Examples
    rows: Matrix
    size: int
    rng: np.random.Generator | None
    form: Callable[[Rows], Any]

    def __iter__(self) -> Iterator[Any]:
        order = self.rows if self.rng is None else self.rng.permutation(self.rows)
        for start in range(0, len(order), self.size):
            yield self.form(self.examples.take(order[start : start + self.size]))
