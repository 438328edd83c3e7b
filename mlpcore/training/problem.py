"""What one call of `fit`, `step` or `gradients` asks of a model."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from mlpcore.backends import programs
from mlpcore.backends.dispatch import CPU, Array, Place, to_host
from mlpcore.backends.graph.gradients import gradients
from mlpcore.backends.graph.nodes import Graph, Rows
from mlpcore.backends.locks import ForkSafeLock
from mlpcore.formulas import losses
from mlpcore.names import choose
from mlpcore.optimizers import Optimizer
from mlpcore.placement import GPU_STEP_WORK, Placement
from mlpcore.randomness import step_key
from mlpcore.store import Store
from mlpcore.training import recording
from mlpcore.training.clock import Clock
from mlpcore.training.data import Dataset
from mlpcore.training.recording import LOSS, STEP_KEY, WEIGHT, Objective, Task
from mlpcore.training.supervised import Supervised
from mlpcore.training.trainer import Trainer, arrays_at
from mlpcore.training.update import learned_inputs

T = TypeVar("T")
_MOST_REMEMBERED = 16
_VALIDATION_ROWS = 8192
GRADIENT = "gradient/"


@dataclass
class Model:
    """All that training reads and changes in a network or a group."""

    stores: dict[str, Store]
    """By the prefix of their keys."""
    dtype: str
    placement: Placement
    clock: Clock
    lock: ForkSafeLock = field(default_factory=ForkSafeLock)
    _remembered: dict[Hashable, Any] = field(default_factory=dict)

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """Compiled steps and their memory, of which the most recently used are kept."""
        with self.lock:
            found: T | None = self._remembered.pop(key, None)
            self._remembered[key] = found = make() if found is None else found
            if len(self._remembered) > _MOST_REMEMBERED:
                del self._remembered[next(iter(self._remembered))]
            return found

    def forget(self) -> None:
        self._remembered.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.stores, self.dtype, self.placement, self.clock)

    def selected(self, train: str | Iterable[str] | None) -> tuple[tuple[str, ...], frozenset[str]]:
        """The weights that learn under these prefixes, and the statistics that move."""
        moves = {p + k: k in s.statistics for p, s in self.stores.items() for k in s.shapes}
        keys = list(moves)
        if train is not None:
            under: dict[str, list[str]] = {}
            for key in keys:
                parts = key.split(".")
                for length in range(1, len(parts) + 1):
                    under.setdefault(".".join(parts[:length]), []).append(key)
            prefixes = [train] if isinstance(train, str | int) else train
            named = {k for p in prefixes for k in choose("prefix", str(p).rstrip("."), under)}
            keys = [key for key in keys if key in named]
        if not (learned := tuple(key for key in keys if not moves[key])):
            raise ValueError("there are no weights to train")
        return learned, frozenset(key for key in keys if moves[key])


def _unpickled(stores: dict[str, Store], dtype: str, placement: Placement, clock: Clock) -> Model:
    for store in stores.values():
        store.move(placement.home)
    return Model(stores, dtype, placement, clock)


class Problem:
    """A model, its objective, and the weights that are to learn."""

    def __init__(
        self,
        model: Model,
        view: object,
        objective: Objective,
        train: str | Iterable[str] | None,
        class_weight: Any = None,
    ) -> None:
        self.model, self.view, self.objective = model, view, objective
        self.learned, self.statistics = model.selected(train)
        self.class_weight = class_weight
        self.supervised = objective if isinstance(objective, Supervised) else None
        self.is_fixed = bool(
            self.supervised and self.supervised.function in losses.BY_NAME.values()
        )
        """A user's function is not: it may capture something that changes."""

    def dataset(self, x: Any, y: Any = None, sample_weight: Any = None) -> Dataset:
        if self.supervised:
            return self.supervised.dataset(x, y, sample_weight, self.class_weight)
        if y is not None or sample_weight is not None or self.class_weight is not None:
            raise TypeError("with objective=, targets and weights go in the dict of data")
        return Dataset.of(x, self.model.dtype)

    def dataset_of_item(self, item: Any, what: str) -> Dataset:
        if not self.supervised:
            return self.dataset(item)
        if not isinstance(item, tuple | list) or len(item) not in (2, 3):
            raise TypeError(f"{what} must be (x, y) or (x, y, sample_weight), not {item!r:.60}")
        return self.dataset(*item)

    def task(self, data: Dataset, training: bool = True) -> Task:
        # One row has no variance, so it is normalized by the running statistics.
        lone = 1 in data.lengths.values()
        changing = (self.learned, frozenset() if lone else self.statistics) if training else ()

        def record() -> Task:
            given = self.objective, self.view, data.placeholders(), self.model.stores
            return recording.record(*given, *changing)

        if not self.is_fixed:
            return record()
        assert self.supervised
        columns = [(c.values.shape[1], c.ndim, c.dtype) for c in data.columns]
        return self.model.remembered((self.supervised.name, *changing, *columns), record)

    def place(self, task: Task, data: Dataset, rows: Mapping[Rows, int]) -> Place:
        placement = self.model.placement
        first = data.columns[0].values if data.columns else None
        return placement.place or placement.choose(first, task.work(rows) > GPU_STEP_WORK)

    def trainer(self, task: Task, optimizer: Optimizer, place: Place) -> Trainer:
        key = "trainer", tuple(task.graph.items()), task.learned, optimizer.structure, place.key
        compiled = self.model.placement.compiled
        return self.model.remembered(key, lambda: Trainer(task, optimizer, place, compiled))

    def bind(
        self,
        task: Task,
        graph: Callable[[], Graph],
        data: Dataset,
        place: Place,
        rows: slice = slice(None),
    ) -> programs.Frame:
        """A graph derived from `task`, ready to run on these rows of the data."""
        state = frozenset(p + key for p, store in task.stores.items() for key in store.shapes)
        key = graph.__name__, tuple(task.graph.items()), task.learned, place.key
        compiled = self.model.placement.compiled
        program = self.model.remembered(
            key, lambda: programs.build(graph(), place, compiled, state)
        )
        clock = self.model.clock
        arrays = arrays_at(task.stores, place) | data.arrays(place, rows)
        arrays[STEP_KEY.attr] = place.put(
            np.full((1, 1), step_key(clock.seed, clock.step), np.uint32)
        )
        lengths = {axis: len(range(length)[rows]) for axis, length in data.lengths.items()}
        return program.bind(arrays, lengths)

    def gradient_frame(self, task: Task, data: Dataset, place: Place) -> programs.Frame:
        """Its outputs are the loss, and the gradients by `GRADIENT` + key."""

        def with_gradients() -> Graph:
            inputs = learned_inputs(task)
            slopes = gradients(task.graph[LOSS], list(inputs.values()))
            named = {GRADIENT + key: slope for key, slope in zip(inputs, slopes, strict=True)}
            moved = {f"new/{key}": task.graph[key] for key in self.statistics & task.graph.keys()}
            return Graph({LOSS: task.graph[LOSS], **named, **dict(sorted(moved.items()))})

        return self.bind(task, with_gradients, data, place)

    def gradients(self, data: Dataset) -> dict[str, Array]:
        task = self.task(data)
        frame = self.gradient_frame(task, data, self.place(task, data, data.lengths))
        frame.run()
        found = {}
        for prefix, store in self.model.stores.items():
            for key, shape in store.shapes.items():
                if prefix + key in self.learned:
                    slope = frame.arrays.get(GRADIENT + prefix + key)
                    slope = np.zeros(shape, self.model.dtype) if slope is None else to_host(slope)
                    found[prefix + key] = np.array(slope).reshape(shape)
        return found

    def mean_loss(self, task: Task, data: Dataset, place: Place = CPU) -> float:
        """The loss of an inference `task`. A mean over rows is taken piece by piece."""

        def loss_alone() -> Graph:
            return Graph({name: n for name, n in task.graph.items() if name in (LOSS, WEIGHT)})

        rows = max(data.lengths.values(), default=1)
        size = _VALIDATION_ROWS if self.supervised else rows
        total = weights = 0.0
        for start in range(0, rows, size):
            frame = self.bind(task, loss_alone, data, place, slice(start, start + size))
            frame.run()
            loss, weight = (frame.arrays.get(name) for name in (LOSS, WEIGHT))
            share = min(size, rows - start) if weight is None else to_host(weight).item()
            total, weights = total + to_host(loss).item() * share, weights + share
        return total / weights if weights else np.nan
