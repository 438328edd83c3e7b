"""Going through the data once: in batches from arrays, or from an iterable."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpcore.backends import dispatch
from mlpcore.backends.dispatch import CPU, Array, Place
from mlpcore.backends.graph.nodes import Rows
from mlpcore.inputs import converted
from mlpcore.optimizers import Optimizer
from mlpcore.randomness import generator
from mlpcore.training.data import Column, Dataset, Index
from mlpcore.training.problem import Problem
from mlpcore.training.recording import WEIGHT
from mlpcore.training.stepping import Stepper
from mlpcore.training.trainer import Steps
from mlpcore.training.update import order_name

# One native call takes at most this many steps or multiply-adds, so Ctrl-C is heard soon.
_MOST_STEPS, _MOST_WORK = 1024, 1 << 33
# Data that needs converting is copied whole up to this size, and beyond it a few batches at a time.
_WHOLE_BYTES = {"cpu": 64 << 20, "card": 1 << 30}
_STAGED_BYTES = 8 << 20


@dataclass
class Position:
    """How much of an epoch is done."""

    batches: int = 0
    loss: float = 0.0
    weight: float = 0.0


class ArrayEpochs:
    """An epoch is one pass over the longest entry. Shorter ones repeat to keep up."""

    def __init__(
        self, problem: Problem, data: Dataset, optimizer: Optimizer, batch_size: int, shuffle: bool
    ) -> None:
        self.problem, self.data, self.optimizer, self.shuffle = problem, data, optimizer, shuffle
        self.task = problem.task(data)
        self.size = {axis: min(batch_size, length) for axis, length in data.lengths.items()}
        has_statistics = not problem.statistics.isdisjoint(self.task.graph)
        if has_statistics and batch_size == 1:
            raise ValueError("batch statistics need a batch_size of at least 2")
        longest = data.longest
        self.full, self.last = (
            divmod(data.lengths[longest], self.size[longest]) if longest else (1, 0)
        )
        if self.last == 1 and has_statistics:
            self.full, self.last = self.full - 1, batch_size + 1  # one row has no variance
        self.batches = self.full + bool(self.last)

        self.place: Place = problem.place(self.task, data, self.size)
        self.trainer = problem.trainer(self.task, optimizer, self.place)
        self.capacity = max(1, min(self.full, _MOST_STEPS, _MOST_WORK // self.task.work(self.size)))
        self.staged = {c.axis for c in data.columns if not self._fits(c)}
        for each in data.columns:
            if each.axis in self.staged:
                batch_bytes = self.size[each.axis] * each.values.shape[1] * 8
                self.capacity = max(1, min(self.capacity, _STAGED_BYTES // batch_bytes))
        self.tables = {c.name: self._table(c) for c in data.columns}
        self._bound: dict[bool, Steps] = {}

    def _fits(self, column: Column) -> bool:
        values = column.values
        here = (dispatch.card_of(values) or "cpu") == self.place.name
        usable = here and values.dtype == column.dtype and values.flags.c_contiguous
        return bool(
            usable or values.size * 4 <= _WHOLE_BYTES["cpu" if self.place is CPU else "card"]
        )

    def _table(self, column: Column) -> Array:
        if column.axis not in self.staged:
            return converted(column.values, self.place, column.dtype)
        rows = self.capacity * self.size[column.axis] + 1
        return self.place.put(np.zeros((rows, column.values.shape[1]), column.dtype))

    def _orders(self) -> dict[Rows, Index]:
        clock, orders = self.problem.model.clock, {}
        rng = generator(clock.seed, "order", clock.epoch)
        for axis, length in self.data.lengths.items():
            needed = length if axis == self.data.longest else self.batches * self.size[axis]
            mixed = self.shuffle and length > self.size[axis]
            passes = [
                rng.permutation(length) if mixed else np.arange(length)
                for _ in range(0, needed, length)
            ]
            order = passes[0] if len(passes) == 1 else np.concatenate(passes)
            orders[axis] = self.data.subsets[axis][order] if axis in self.data.subsets else order
        return orders

    def _steps(self, is_last: bool, batch: dict[Rows, int]) -> Steps:
        """A callback may have replaced the weights, and then they are bound again."""
        if is_last not in self._bound or not self._bound[is_last].is_current():
            clock, capacity = self.problem.model.clock, 1 if is_last else self.capacity
            steps = Steps(self.trainer, self.task.stores, clock, self.tables, batch, capacity)
            for name, number in self.data.numbers.items():
                steps.write(name, number)
            self._bound[is_last] = steps
        return self._bound[is_last]

    def run(self, position: Position) -> Iterator[None]:
        """Finish the epoch from `position`, pausing after each native call."""
        orders = self._orders()
        while position.batches < self.batches:
            is_last = position.batches >= self.full
            count = 1 if is_last else min(self.capacity, self.full - position.batches)
            batch = self.size.copy()
            if is_last and self.data.longest:
                batch[self.data.longest] = self.last
            steps = self._steps(is_last, batch)
            for axis, order in orders.items():
                start = position.batches * self.size[axis]
                rows = order[start : start + count * batch[axis]]
                steps.write(
                    order_name(axis), self._stage(axis, rows) if axis in self.staged else rows
                )
            losses = steps.run(count, self.optimizer, self.problem.model.clock).astype(float)
            weights = np.full(count, max(batch.values(), default=1), float)
            weights = steps.read(WEIGHT, count).astype(float) if WEIGHT in steps.arrays else weights
            position.batches += count
            position.loss += float((losses * weights).sum())
            position.weight += float(weights.sum())
            yield

    def _stage(self, axis: Rows, rows: Index) -> Index:
        with self.place.current():
            for each in self.data.columns:
                if each.axis == axis:
                    picked = converted(each.values[rows], self.place, each.dtype)
                    self.tables[each.name][: len(rows), :] = picked
        return np.arange(len(rows))


class IterableEpochs:
    def __init__(self, problem: Problem, batches: Iterable[Any], optimizer: Optimizer) -> None:
        self.problem, self.source, self.optimizer = problem, batches, optimizer
        self.stepper, self.place = Stepper(problem), problem.model.placement.home
        self.batches = 0
        """Unknown until one epoch has run."""

    def run(self, position: Position) -> Iterator[None]:
        for item in self.source:
            try:
                data = self.problem.dataset_of_item(item, "each batch")
            except ValueError as error:
                raise ValueError(f"in batch {position.batches}: {error}") from None
            result = self.stepper.step(data, self.optimizer)
            weight, self.place = self.stepper.weight(data), self.stepper.steps.place
            position.batches += 1
            position.loss += weight * (result["loss"] if isinstance(result, dict) else result)
            position.weight += weight
            yield
        if not position.batches:
            raise ValueError("the iterable of batches is empty")
        self.batches = position.batches


def split(problem: Problem, data: Dataset, fraction: float) -> tuple[Dataset, Dataset]:
    """Training and validation rows, at random; with classes, in the same share of each."""
    rng, kept, held = generator(problem.model.clock.seed, "validation"), {}, {}
    for axis, length in data.lengths.items():
        if length < 2:
            raise ValueError("one row cannot be split for validation")
        order, rank = rng.permutation(length), np.arange(length, dtype=float)
        classes = problem.supervised.classes_of(data.columns[1]) if problem.supervised else None
        if classes is not None:
            order = order[np.argsort(classes[order], kind="stable")]
            _, firsts, sizes = np.unique(classes[order], return_index=True, return_counts=True)
            size = np.repeat(sizes, sizes)
            within = rank - np.repeat(firsts, sizes)
            # Each class's last row ranks after all others, so it is there to be learned.
            rank = np.where(within == size - 1, 2, (within + 0.5) / size)
        count = min(length - 1, max(1, round(fraction * length)))
        order = order[np.argsort(rank, kind="stable")]
        held[axis], kept[axis] = np.sort(order[:count]), np.sort(order[count:])
    return data.restricted(kept), data.restricted(held)
