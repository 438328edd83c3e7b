"""Single steps, for users who own the loop and for iterables of batches."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from mlpcore.backends.bounded import BoundedDict
from mlpcore.backends.dispatch import card_of, to_host
from mlpcore.backends.graph.varying import VaryingConstants
from mlpcore.inputs import converted
from mlpcore.optimizers import Optimizer
from mlpcore.training.data import Dataset
from mlpcore.training.problem import Problem
from mlpcore.training.recording import VALUE, WEIGHT, Task, handed_back
from mlpcore.training.runs import Running
from mlpcore.training.trainer import Steps
from mlpcore.training.update import order_name

_MOST_BOUND = 8


class Stepper:
    """Keeps what one problem's steps need from call to call."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.steps: Steps
        """The last that ran."""
        self._bound = BoundedDict[Hashable, tuple[Steps, list[str]]](_MOST_BOUND)
        self._varying = VaryingConstants()

    def step(self, data: Dataset, optimizer: Optimizer) -> Running[float | dict[str, Any]]:
        problem, numbers, task = self.problem, data.numbers, None
        problem.largest_weight(data, "row of the batch")  # 0 is allowed, and changes nothing
        key: tuple[Any, ...] = (
            problem.fixed_loss,
            optimizer.structure,
            problem.model.placement.device,
            *[(c.label, c.values.shape, c.ndim, c.dtype, type(c.values)) for c in data.columns],
        )
        if problem.fixed_loss is None:
            # A user's function is recorded each time, and known by its graph.
            task = problem.task(data)
            graph, changed = self._varying.lift(task.graph)
            task.graph, numbers = graph, numbers | changed
            key = key, tuple(graph.items()), tuple(task.stores.values())
        bound = self._bound.get(key)
        if bound is None or not bound[0].is_current():
            bound = self._bound[key] = self._bind(task or problem.task(data), data, optimizer)
        steps, values = bound
        self.steps = steps
        _load(steps, data, numbers)
        loss = float((yield from steps.running(1, optimizer, problem.model.clock))[0])
        if not values:
            return loss
        further = (handed_back(name, np.array(to_host(steps.arrays[name]))) for name in values)
        return {"loss": loss, **dict(further)}

    def weight(self, data: Dataset) -> float:
        """What the last step's loss counts for in a mean over batches."""
        if WEIGHT in self.steps.arrays:
            return float(self.steps.read(WEIGHT, 1)[0])
        return max(data.lengths.values(), default=1)

    def _bind(self, task: Task, data: Dataset, optimizer: Optimizer) -> tuple[Steps, list[str]]:
        place = self.problem.place(task, data, data.lengths)
        tables = {c.name: place.zeros(c.values.shape, c.dtype) for c in data.columns}
        trainer = self.problem.trainer(task, optimizer, place, data.lengths)
        steps = Steps(trainer, task.stores, self.problem.model.clock, tables, data.lengths, 1)
        for axis, length in data.lengths.items():
            steps.write(order_name(axis), np.arange(length))
        return steps, [name for name in task.graph if name.startswith(VALUE)]


def _load(steps: Steps, data: Dataset, numbers: Mapping[str, Any]) -> None:
    """Copy a batch into the arrays that the step reads."""
    place = steps.place
    for each in data.columns:
        is_here = type(each.values) is not np.ndarray and card_of(each.values) == place.name
        values = converted(each.values, place, each.dtype) if is_here else to_host(each.values)
        place.fill(steps.arrays[each.name], values)
    for name, number in numbers.items():
        steps.write(name, number)
