"""What one call of `fit`, `step` or `gradients` asks of a model."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from mlpcore.backends import programs
from mlpcore.backends.cpu import few_rows, host
from mlpcore.backends.dispatch import CPU, Place, beside
from mlpcore.backends.graph.cutting import looks_up_rows
from mlpcore.backends.graph.nodes import Rows
from mlpcore.backends.locks import ForkSafeLock
from mlpcore.optimizers import Optimizer
from mlpcore.placement import GPU_STEP_WORK
from mlpcore.training import recording
from mlpcore.training.company import Company
from mlpcore.training.data import Dataset
from mlpcore.training.model import Model, Prefixes
from mlpcore.training.ranks import ALONE, Ranks
from mlpcore.training.recording import Objective, Task
from mlpcore.training.supervised import Supervised
from mlpcore.training.trainer import Trainer

# A trainer holds no arrays, so models of one shape, such as an ensemble's members, share it.
_trainers: WeakValueDictionary[Hashable, Trainer] = WeakValueDictionary()
_building = ForkSafeLock()


class Problem:
    """A model, its objective, and the weights that are to learn.

    `view` is the network or group, which the objective receives.
    """

    def __init__(
        self,
        model: Model,
        view: object,
        objective: Objective,
        train: Prefixes,
        class_weight: Any = None,
        ranks: Ranks = ALONE,
        company: Company | None = None,
    ) -> None:
        self.model, self.view, self.objective, self.ranks = model, view, objective, ranks
        self.learned, self.statistics = model.selected(train)
        self.class_weight, self.company = class_weight, company or Company()
        self.supervised = objective if isinstance(objective, Supervised) else None
        self.fixed_loss = self.supervised.fixed_name if self.supervised else None
        """The name of a loss whose record can be kept. A user's may capture what changes."""

    @property
    def compiled(self) -> programs.Compiled:
        compiled = self.model.placement.compiled
        if isinstance(compiled, programs.Everywhere):
            return replace(compiled, members=self.company.members)
        return compiled

    def dataset(
        self, x: Any, y: Any = None, sample_weight: Any = None, rows: Any = None
    ) -> Dataset:
        return self.narrowed(self.checked(x, y, sample_weight), rows)

    def checked(self, x: Any, y: Any, sample_weight: Any) -> Dataset:
        if self.supervised:
            if type(x) is np.ndarray:
                return self.supervised.dataset(x, y, sample_weight)
            with beside(x):  # the data is checked where it is
                return self.supervised.dataset(x, y, sample_weight)
        if y is not None or sample_weight is not None or self.class_weight is not None:
            raise TypeError("with objective=, targets and weights go in the dict of data")
        return Dataset.of(x, self.model.dtype)

    def narrowed(self, data: Dataset, rows: Any) -> Dataset:
        """With these rows alone, if any are given, and with the weights of their classes."""
        data = data if rows is None else data.chosen(rows)
        if self.class_weight is None or not self.supervised:
            return data
        with beside(data.columns[0].values):
            return self.supervised.weighted_by_class(data, self.class_weight)

    def dataset_of_item(self, item: Any, what: str) -> Dataset:
        """From one batch of an iterable, or a validation set. Errors name it as `what`."""
        if self.supervised and not (isinstance(item, tuple | list) and len(item) in (2, 3)):
            raise TypeError(f"{what} must be (x, y) or (x, y, sample_weight), not {item!r:.60}")
        try:
            return self.dataset(*item) if self.supervised else self.dataset(item)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"in {what}: {error}") from None

    def largest_weight(self, data: Dataset, what: str = "row") -> float | None:
        """Among all ranks' rows, if they are weighted. One that a step reads as 0 is refused."""
        if not self.supervised or len(data.columns) < 3:
            return None
        weights = data.columns[2]
        rows = data.subsets.get(weights.axis, slice(None))
        with beside(weights.values):
            largest = max(self.ranks.gather(float(weights.values[rows].max())))
        if 0 < largest < float(np.finfo(weights.dtype).tiny):
            raise ValueError(
                f"every {what} has weight 0 in {weights.dtype}: the largest is {largest:.3g}. "
                "Only their ratios matter, so divide the weights by it"
            )
        return largest

    def task(self, data: Dataset, training: bool = True) -> Task:
        """The objective, recorded for data of this form."""
        learned = self.learned if training else ()
        # One row has no variance, so it is normalized by the running statistics.
        moves_statistics = training and 1 not in data.totals.values()
        statistics = self.statistics if moves_statistics else frozenset()

        def record() -> Task:
            given, stores = data.placeholders(), self.model.stores
            return recording.record(self.objective, self.view, given, stores, learned, statistics)

        if self.fixed_loss is None:
            task = record()
        else:
            columns = tuple((c.values.shape[1], c.ndim, c.dtype) for c in data.columns)
            task = self.model.remembered((self.fixed_loss, learned, statistics, columns), record)
        if self.ranks.size > 1 and looks_up_rows(task.graph):
            raise ValueError(
                "with comm=, xp.take cannot pick rows of the data, which other ranks may hold"
            )
        return task

    def place(self, task: Task, data: Dataset, rows: Mapping[Rows, int]) -> Place:
        """Where to run steps on batches of these sizes."""
        placement = self.model.placement
        first = data.columns[0].values if data.columns else None
        return placement.place or placement.choose(first, task.work(rows) > GPU_STEP_WORK)

    def trainer(
        self, task: Task, optimizer: Optimizer, place: Place, rows: Mapping[Rows, int]
    ) -> Trainer:
        """For batches that mostly have these sizes."""
        compiled = self.compiled
        if place is CPU and isinstance(compiled, programs.Everywhere):
            is_few = max(rows.values(), default=0) <= few_rows.MOST_ROWS
            compiled = replace(compiled, for_few_rows=is_few)
        objective = tuple(task.graph.items()), task.learned, task.hidden
        where = place.key, compiled, host.target(), self.ranks.key
        key = "trainer", objective, optimizer.structure, where

        def shared() -> Trainer:
            with _building:
                trainer = _trainers.get(key) or Trainer(
                    task, optimizer, place, compiled, self.ranks
                )
                return _trainers.setdefault(key, trainer)

        return self.model.remembered(key, shared)
