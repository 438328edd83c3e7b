"""The loss of a whole data set, and its gradients, with no change to any weight."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from mlpcore.architecture import ROWS
from mlpcore.backends import programs
from mlpcore.backends.dispatch import Place, to_host
from mlpcore.backends.graph.gradients import gradients
from mlpcore.backends.graph.nodes import Graph
from mlpcore.randomness import step_key
from mlpcore.store import HostArrays
from mlpcore.training.data import Dataset
from mlpcore.training.problem import Problem
from mlpcore.training.recording import LOSS, STEP_KEY, WEIGHT, Task
from mlpcore.training.trainer import arrays_at
from mlpcore.training.update import learned_inputs
from mlpcore.training.work import CALL_WORK

GRADIENT, MOVED = "gradient/", "moved/"
# A piece holds about this many values of the data at most, and is never cut below these rows.
_PIECE_VALUES, _FEWEST_ROWS = 1 << 21, 64


class Evaluation:
    """A task on all rows: its `LOSS`, and for a training task `GRADIENT` + key and `MOVED` + key.

    A mean over rows is taken piece by piece, which bounds memory and lets Ctrl-C through.
    """

    def __init__(self, problem: Problem, task: Task, data: Dataset, place: Place) -> None:
        self.problem, self.task, self.data, self.place = problem, task, data, place
        self.rows = max(data.totals.values(), default=1)
        self.piece_rows = self._piece_rows()
        key = "evaluation", tuple(task.graph.items()), task.learned, place.key, problem.ranks.key
        self._program, self._names = problem.model.remembered(key, self._build)
        self._whole: programs.Frame | None = None
        self._homes: list[object] = []

    def _piece_rows(self) -> int:
        task = self.task
        moves_statistics = not self.problem.statistics.isdisjoint(task.graph)
        if not self.problem.supervised or moves_statistics or not task.rows_are_independent:
            return self.rows
        passes = 3 if task.learned else 1
        by_work = CALL_WORK // (passes * task.forward_work.time_per_row(ROWS))
        by_size = _PIECE_VALUES // sum(each.values.shape[1] for each in self.data.columns)
        return max(_FEWEST_ROWS, min(by_work, by_size))

    def _build(self) -> tuple[programs.Program, list[str]]:
        task = self.task
        graph = Graph({name: task.graph[name] for name in (LOSS, WEIGHT) if name in task.graph})
        if task.learned:
            weights = learned_inputs(task)
            slopes = gradients(task.graph[LOSS], list(weights.values()))
            graph |= {GRADIENT + key: slope for key, slope in zip(weights, slopes, strict=True)}
            moved = sorted(self.problem.statistics & task.graph.keys())
            graph |= {MOVED + key: task.graph[key] for key in moved}
        compiled = self.problem.model.placement.compiled
        program = self.problem.ranks.build(graph, self.place, compiled, task.weight_keys())
        return program, [name for name in graph if name != WEIGHT]

    def __call__(self) -> HostArrays:
        """Matrices on the host, which the next call may overwrite."""
        if self.rows <= self.piece_rows:
            frame = self._whole_frame()
            self._run(frame)
            return {name: to_host(frame.arrays[name]) for name in self._names}
        sums: HostArrays = {}
        total = 0.0
        for frame, share in self._pieces():
            total += share
            with np.errstate(all="ignore"):
                for name in self._names:
                    part = np.multiply(to_host(frame.arrays[name]), share, dtype=np.float64)
                    sums[name] = np.add(part, sums.get(name, 0), out=part)
        return {name: each / (total or 1) for name, each in sums.items()}

    def _run(self, frame: programs.Frame) -> None:
        with self.problem.ranks.in_step():
            frame.run()

    def _pieces(self) -> Iterator[tuple[programs.Frame, float]]:
        """Each piece once it has run, with what it counts for."""
        size = math.ceil(self.rows / math.ceil(self.rows / self.piece_rows))
        for start in range(0, self.rows, size):
            frame = self._bind(start, start + size)
            self._run(frame)
            if WEIGHT in self.task.graph:
                yield frame, to_host(frame.arrays[WEIGHT]).item()
            else:
                yield frame, min(size, self.rows - start)

    def _whole_frame(self) -> programs.Frame:
        """Kept for as long as the weights stay in the same arrays."""
        homes: list[object] = [store.at(self.place) for store in self.task.stores.values()]
        if self._whole is None or homes != self._homes:
            self._whole, self._homes = self._bind(0, self.rows), homes
        return self._whole

    def _bind(self, start: int, stop: int) -> programs.Frame:
        clock, place, data = self.problem.model.clock, self.place, self.data
        parts = {axis: data.part(axis, start, min(stop, n)) for axis, n in data.totals.items()}
        # A rank that has no rows in this piece goes through the motions on its first.
        rows = {a: slice(p.own.start, p.own.stop) if p.own else slice(1) for a, p in parts.items()}
        arrays = arrays_at(self.task.stores, place) | data.arrays(place, rows)
        for axis in data.shards:
            for name, number in parts[axis].inputs(axis).items():
                arrays[name] = place.put(np.full((1, 1), number, np.int64))
        key = step_key(clock.seed, clock.step)
        arrays[STEP_KEY.attr] = place.put(np.full((1, 1), key, np.uint32))
        return self._program.bind(arrays, {axis: len(part.own) for axis, part in parts.items()})


def gradients_by_key(problem: Problem, data: Dataset) -> HostArrays:
    """In the shapes of `state_dict`. A weight that the loss does not use gets zeros."""
    problem.largest_weight(data)  # which refuses weights too small to read
    task, model = problem.task(data), problem.model
    results = Evaluation(problem, task, data, problem.place(task, data, data.lengths))()
    found = {}
    for prefix, store in model.stores.items():
        for key, shape in store.shapes.items():
            if (name := prefix + key) in problem.learned:
                slope = results.get(GRADIENT + name)
                slope = np.zeros(shape) if slope is None else slope.reshape(shape)
                found[name] = np.array(slope, model.dtype)
    return found
