"""L-BFGS: SciPy chooses the steps, and a compiled graph gives it the loss and gradient."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mlpcore.backends.dispatch import Array, Place, to_host
from mlpcore.extras import optional
from mlpcore.optimizers import LBFGS
from mlpcore.training.data import Dataset
from mlpcore.training.problem import GRADIENT, Problem
from mlpcore.training.recording import LOSS, STEP_KEY
from mlpcore.training.trainer import DivergenceError
from mlpcore.training.update import learned_inputs


class FullBatch:
    def __init__(self, problem: Problem, data: Dataset) -> None:
        self.problem, self.data, self.task = problem, data, problem.task(data)
        if STEP_KEY.attr in self.task.graph.inputs():
            raise ValueError("LBFGS needs the same loss each time, which dropout does not give")
        self.keys = list(learned_inputs(self.task))
        self.place: Place = problem.place(self.task, data, data.lengths)

    def minimize(
        self, options: LBFGS, iterations: int, after_each: Callable[[float], bool]
    ) -> None:
        """`after_each` takes the loss of an iteration, and returns True to stop."""
        optimize, model = optional("scipy.optimize", "scipy"), self.problem.model
        for prefix, store in model.stores.items():
            store.move(self.place)
            own = [key for key in store.shapes if prefix + key in self.keys]
            store.replace({}, [name for key in own for name in store.slots_of(key)])
            store.optimizers |= dict.fromkeys(own, "LBFGS")
        self.frame = self.problem.gradient_frame(self.task, self.data, self.place)
        self.accepted = self._flat("")
        self.accepted_loss = self._evaluate(self.accepted)[0]
        if not math.isfinite(self.accepted_loss):
            raise DivergenceError("training diverged at step 1: the loss or gradient is not finite")

        def trial(vector: Array) -> tuple[float, Array]:
            loss, slope = self._evaluate(vector)
            # SciPy gives up at infinity. From a large value, its line search steps back.
            fallback = (
                self.accepted_loss + 1e3 * (1 + abs(self.accepted_loss)),
                np.zeros_like(slope),
            )
            return (loss, slope) if math.isfinite(loss) else fallback

        def accept(intermediate_result: Any) -> None:
            self.accepted, self.accepted_loss = (
                intermediate_result.x.copy(),
                intermediate_result.fun,
            )
            for key in self.problem.statistics & self.task.graph.keys():
                self.frame.arrays[key][...] = self.frame.arrays[f"new/{key}"]
            self._set(self.accepted)
            if after_each(float(self.accepted_loss)):
                raise StopIteration

        limits = {"maxiter": iterations, "maxfun": 50 * iterations, "maxls": 50, "ftol": 0}
        limits |= {"maxcor": options.history, "gtol": options.tolerance}  # type: ignore[dict-item]
        try:
            optimize.minimize(
                trial, self.accepted, jac=True, method="L-BFGS-B", callback=accept, options=limits
            )
        finally:
            self._set(self.accepted)

    def _flat(self, prefix: str) -> Array:
        parts = [to_host(self.frame.arrays[prefix + key]).ravel() for key in self.keys]
        return np.concatenate(parts, dtype=np.float64)

    def _set(self, vector: Array) -> None:
        with np.errstate(over="ignore"):
            vector, start = vector.astype(self.problem.model.dtype), 0
        with self.place.current():
            for key in self.keys:
                array = self.frame.arrays[key]
                end = start + math.prod(array.shape)
                array[...], start = self.place.put(vector[start:end].reshape(array.shape)), end
        for store in self.problem.model.stores.values():
            store.changed()

    def _evaluate(self, vector: Array) -> tuple[float, Array]:
        self._set(vector)
        self.frame.run()
        loss, slope = to_host(self.frame.arrays[LOSS]).item(), self._flat(GRADIENT)
        return loss if np.isfinite(slope).all() else math.nan, slope
