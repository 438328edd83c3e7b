"""Going through the data once: in batches from arrays, or from an iterable."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpcore.backends import programs
from mlpcore.backends.bounded import BoundedDict
from mlpcore.backends.dispatch import CPU, Array, Place
from mlpcore.backends.graph.nodes import Rows
from mlpcore.optimizers import Optimizer
from mlpcore.randomness import order_keys
from mlpcore.training.data import Dataset, Index
from mlpcore.training.order import Shuffle
from mlpcore.training.problem import Problem
from mlpcore.training.recording import WEIGHT
from mlpcore.training.runs import Running
from mlpcore.training.shards import Part
from mlpcore.training.stepping import Stepper
from mlpcore.training.tables import Tables
from mlpcore.training.trainer import Steps
from mlpcore.training.update import order_name

# The sizes of batch that keep their memory. A rank's share varies by a row or two.
_MOST_BOUND = 8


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
        self.size = {axis: min(batch_size, total) for axis, total in data.totals.items()}
        self.full_batches, self.last_rows = self._division(batch_size)
        self.batches = self.full_batches + bool(self.last_rows)

        self.place: Place = problem.place(self.task, data, self.size)
        self.trainer = problem.trainer(self.task, optimizer, self.place, self.size)
        most = max(1, min(self.full_batches, self.trainer.steps_in_a_call(self.size)))
        self.tables = Tables(data, self.place, self.size, most, problem.company)
        self._orders = {axis: self._order(axis) for axis in data.totals}
        self._bound = BoundedDict[tuple[int, ...], Steps](_MOST_BOUND)

    def _division(self, batch_size: int) -> tuple[int, int]:
        """The number of full batches, and the rows of a last one of another size."""
        has_statistics = not self.problem.statistics.isdisjoint(self.task.graph)
        if has_statistics and batch_size == 1:
            raise ValueError("batch statistics need a batch_size of at least 2")
        if (longest := self.data.longest) is None:
            return 1, 0
        full, left = divmod(self.data.totals[longest], self.size[longest])
        if left == 1 and has_statistics:
            return full - 1, batch_size + 1  # one row has no variance
        return full, left

    def _order(self, axis: Rows) -> Shuffle | Index:
        total, length = self.data.totals[axis], self.data.lengths[axis]
        needed = total if axis == self.data.longest else self.batches * self.size[axis]
        passes, subset = -(-needed // total), self.data.subsets.get(axis)
        if not self.shuffle or total <= self.size[axis]:
            return np.tile(np.arange(length) if subset is None else subset, passes)
        is_interpreted = isinstance(self.trainer.program, programs.Interpreted)
        place = CPU if is_interpreted or self.tables.is_staged(axis) else self.place
        return Shuffle(length, passes, subset, place, self.problem.compiled)

    def _shuffling(self) -> Running[dict[Rows, Array]]:
        clock, orders = self.problem.model.clock, {}
        for stream, (axis, order) in enumerate(self._orders.items()):
            stream += self.problem.ranks.rank * len(self._orders)
            if isinstance(order, Shuffle):
                yield order.anew(order_keys(clock.seed, clock.epoch, stream, order.passes))
                orders[axis] = order.rows
            else:
                orders[axis] = order
        return orders

    def _steps(self, capacity: int, batch: dict[Rows, int]) -> Steps:
        """A callback may have replaced the weights, and then they are bound again."""
        key = capacity, *batch.values()
        if key not in self._bound or not self._bound[key].is_current():
            clock, tables = self.problem.model.clock, self.tables
            steps = Steps(self.trainer, self.task.stores, clock, tables.arrays, batch, capacity)
            for name, number in self.data.numbers.items():
                steps.write(name, number)
            self._bound[key] = steps
        return self._bound[key]

    def _load(self, steps: Steps, axis: Rows, part: Part, order: Array) -> None:
        if part.own:
            rows = order[part.own.start : part.own.stop]
            steps.write(order_name(axis), self.tables.ready(axis, rows))
        for name, number in part.inputs(axis).items():
            steps.write(name, number)

    def run(self, position: Position, pause: Callable[[], bool]) -> Running[bool]:
        """Go on from `position` to the epoch's end, unless `pause` says to stop after a run."""
        orders = yield from self._shuffling()
        while position.batches < self.batches:
            full_left = self.full_batches - position.batches
            is_last = full_left == 0
            capacity = 1 if is_last else self.tables.capacity
            count = 1 if is_last else min(capacity, full_left)
            batch = self.size.copy()
            if is_last and self.data.longest:
                batch[self.data.longest] = self.last_rows
            parts = {}
            for axis, rows in batch.items():
                start = position.batches * self.size[axis]
                parts[axis] = self.data.part(axis, start, start + count * rows)
            steps = self._steps(capacity, {a: len(part.own) // count for a, part in parts.items()})
            for axis, part in parts.items():
                self._load(steps, axis, part, orders[axis])
            losses = yield from steps.running(count, self.optimizer, self.problem.model.clock)
            if WEIGHT in steps.arrays:
                weights = steps.read(WEIGHT, count).astype(float)
            else:
                weights = np.full(count, max(batch.values(), default=1), float)
            position.batches += count
            position.loss += float((losses * weights).sum())
            position.weight += float(weights.sum())
            if pause():
                return False
        return True


class IterableEpochs:
    """An epoch is one loop over the iterable."""

    def __init__(self, problem: Problem, batches: Iterable[Any], optimizer: Optimizer) -> None:
        self.problem, self.source, self.optimizer = problem, batches, optimizer
        self.stepper, self.place = Stepper(problem), problem.model.placement.home
        self.batches = 0
        """Unknown until one epoch has run."""

    def run(self, position: Position, pause: Callable[[], bool]) -> Running[bool]:
        for item in self.source:
            data = self.problem.dataset_of_item(item, f"batch {position.batches}")
            result = yield from self.stepper.step(data, self.optimizer)
            weight, self.place = self.stepper.weight(data), self.stepper.steps.place
            position.batches += 1
            position.loss += weight * (result["loss"] if isinstance(result, dict) else result)
            position.weight += weight
            if pause():
                return False
        if not position.batches:
            raise ValueError("the iterable of batches is empty")
        self.batches = position.batches
        return True
