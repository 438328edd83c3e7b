"""The arrays from which a compiled step gathers its batches."""

from collections.abc import Mapping

import numpy as np

from mlpcore.backends.dispatch import CPU, Array, Place, card_of
from mlpcore.backends.graph.nodes import Rows
from mlpcore.inputs import converted
from mlpcore.training.company import Company
from mlpcore.training.data import Column, Dataset, Index

# Data that needs converting is copied whole up to this size, and beyond it a few batches at a time.
_WHOLE_BYTES = {"cpu": 64 << 20, "card": 1 << 30}
_STAGED_BYTES = 8 << 20


class Tables:
    """A column itself where the step can read it, else a copy, or a stage for some of its rows."""

    def __init__(
        self,
        data: Dataset,
        place: Place,
        batch: Mapping[Rows, int],
        most_batches: int,
        company: Company,
    ) -> None:
        self.place, self._company = place, company
        self._staged_axes = {each.axis for each in data.columns if not self._fits(each)}
        self._staged = [each for each in data.columns if each.axis in self._staged_axes]
        self.capacity = most_batches
        """How many batches can be made ready at once."""
        for each in self._staged:
            batch_bytes = batch[each.axis] * each.values.shape[1] * 8
            self.capacity = max(1, min(self.capacity, _STAGED_BYTES // batch_bytes))
        self.arrays = {each.name: self._table(each, batch[each.axis]) for each in data.columns}

    def is_staged(self, axis: Rows) -> bool:
        return axis in self._staged_axes

    def ready(self, axis: Rows, rows: Index) -> Index:
        """Where in the tables these rows of the data are, until the next call."""
        if axis not in self._staged_axes:
            return rows
        with self.place.current():
            for each in self._staged:
                if each.axis == axis:
                    picked = converted(each.values[rows], self.place, each.dtype)
                    self.arrays[each.name][: len(rows), :] = picked
        return np.arange(len(rows))

    def _fits(self, column: Column) -> bool:
        values = column.values
        limit = _WHOLE_BYTES["cpu" if self.place is CPU else "card"]
        if values.size * np.dtype(column.dtype).itemsize <= limit:
            return True
        is_here = (card_of(values) or "cpu") == self.place.name
        is_plain = values.flags.c_contiguous and getattr(values.flags, "aligned", True)
        return bool(is_here and is_plain and values.dtype == column.dtype)

    def _table(self, column: Column, batch_rows: int) -> Array:
        if column.axis not in self._staged_axes:
            return self._company.once(
                lambda: converted(column.values, self.place, column.dtype), column, self.place
            )
        rows = self.capacity * batch_rows + 1  # a last batch may have one more
        return self.place.zeros((rows, column.values.shape[1]), column.dtype)
