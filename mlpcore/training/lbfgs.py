"""L-BFGS: SciPy chooses the steps, and a compiled graph gives it the loss and gradient."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mlpcore.backends.dispatch import Array, Place, to_host
from mlpcore.extras import optional
from mlpcore.layers import BATCHES_SEEN
from mlpcore.optimizers import LBFGS
from mlpcore.store import HostArrays
from mlpcore.training.data import Dataset
from mlpcore.training.evaluation import GRADIENT, MOVED, Evaluation
from mlpcore.training.problem import Problem
from mlpcore.training.recording import LOSS, STEP_KEY
from mlpcore.training.trainer import DivergenceError, arrays_at
from mlpcore.training.update import learned_inputs

_MOST_TRIALS = 50


class FullBatch:
    """The loss of all rows, as a function of one vector of all weights that learn."""

    def __init__(self, problem: Problem, data: Dataset) -> None:
        self.model, task = problem.model, problem.task(data)
        if STEP_KEY.attr in task.graph.inputs():
            raise ValueError("LBFGS needs the same loss each time, which dropout does not give")
        self.keys = list(learned_inputs(task))
        self.place: Place = problem.place(task, data, data.lengths)
        self.evaluation = Evaluation(problem, task, data, self.place)
        self._results: HostArrays = {}

    def minimize(
        self, options: LBFGS, iterations: int, after_each: Callable[[float], bool]
    ) -> None:
        """`after_each` takes the loss of an iteration, and returns True to stop."""
        optimize = optional("scipy.optimize", "scipy")
        self._take_over()
        accepted = self._joined(arrays_at(self.model.stores, self.place))
        accepted_loss = self._evaluate(accepted)[0]
        if not math.isfinite(accepted_loss):
            raise DivergenceError(step=1)

        def trial(vector: Array) -> tuple[float, Array]:
            loss, slope = self._evaluate(vector)
            if math.isfinite(loss):
                return loss, slope
            # SciPy gives up at infinity. From a large value, its line search steps back.
            return accepted_loss + 1e3 * (1 + abs(accepted_loss)), np.zeros_like(slope)

        def accept(intermediate_result: Any) -> None:
            nonlocal accepted, accepted_loss
            accepted, accepted_loss = intermediate_result.x.copy(), float(intermediate_result.fun)
            self._move_statistics()
            self._set(accepted)
            if after_each(accepted_loss):
                raise StopIteration

        limits = {
            "maxiter": iterations,
            "maxfun": _MOST_TRIALS * iterations,
            "maxls": _MOST_TRIALS,
            "maxcor": options.history,
            "gtol": options.tolerance,
            "ftol": 0,
        }
        try:
            optimize.minimize(
                trial, accepted, jac=True, method="L-BFGS-B", callback=accept, options=limits
            )
        finally:
            self._set(accepted)  # never a trial point, even after Ctrl-C

    def _take_over(self) -> None:
        """Bring the weights to the place, without the state of any other optimizer."""
        for prefix, store in self.model.stores.items():
            store.move(self.place)
            own = [key for key in store.shapes if prefix + key in self.keys]
            # At 0, a BatchNorm takes a batch's statistics whole. Here a batch is all rows.
            counters = {
                key: np.zeros((), store.dtypes[key])
                for key in store.statistics
                if key.endswith(BATCHES_SEEN) and prefix + key in self.evaluation.task.graph
            }
            store.replace(counters, [name for key in own for name in store.slots_of(key)])
            store.optimizers |= dict.fromkeys(own, "LBFGS")
        self.model.clock.schedules.clear()

    def _joined(self, arrays: dict[str, Array], prefix: str = "") -> Array:
        parts = [to_host(arrays[prefix + key]).ravel() for key in self.keys]
        return np.concatenate(parts, dtype=np.float64)

    def _set(self, vector: Array) -> None:
        with np.errstate(over="ignore"):
            vector = vector.astype(self.model.dtype)
        weights, start = arrays_at(self.model.stores, self.place), 0
        with self.place.current():
            for key in self.keys:
                shape = weights[key].shape
                end = start + math.prod(shape)
                weights[key][...] = self.place.put(vector[start:end].reshape(shape))
                start = end
        for store in self.model.stores.values():
            store.changed()

    def _move_statistics(self) -> None:
        """To what the last evaluation saw, which was at the accepted point."""
        weights = arrays_at(self.model.stores, self.place)
        with self.place.current():
            for name, value in self._results.items():
                if name.startswith(MOVED) and not name.endswith(BATCHES_SEEN):
                    weights[name.removeprefix(MOVED)][...] = self.place.put(value)

    def _evaluate(self, vector: Array) -> tuple[float, Array]:
        self._set(vector)
        self._results = self.evaluation()
        loss, slope = self._results[LOSS].item(), self._joined(self._results, GRADIENT)
        return loss if np.isfinite(slope).all() else math.nan, slope
