"""Training a plain network as `sklearn.neural_network` does."""

from __future__ import annotations

import math
import time
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mlpcore import LBFGS, SGD, Adam, History, Sequential, stop_gradient
from mlpcore.backends.cpu.sharing import threads_limited
from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.estimators.best import Best
from mlpcore.estimators.examples import Batches, Examples, Rows
from mlpcore.estimators.plain import Record, Settings
from mlpcore.estimators.recipe import Budget
from mlpcore.estimators.tasks import Matrix, Regression, Task
from mlpcore.optimizers import Values


class _SklearnSGD(SGD):
    """The velocity includes the learning rate, so it outlasts a drop in that rate."""

    def update(
        self, xp: Namespace, w: Array, g: Array, state: Values, s: Values, hidden: bool
    ) -> tuple[Array, Values]:
        return super().update(xp, w, s["lr"] * g, state, {**s, "lr": 1.0}, hidden)


class Solver:
    """Translates the settings into one call of `fit`."""

    def __init__(
        self, network: Sequential, settings: Settings, task: Task, record: Record, budget: Budget
    ) -> None:
        self.network, self.settings, self.task = network, settings, task
        self.record, self.budget = record, budget
        self.is_lbfgs = settings.solver == "lbfgs"
        self.best: Best | None = None
        self.converged, self.epochs = False, 0
        if record.first_rate != settings.learning_rate_init:
            record.first_rate = record.rate = settings.learning_rate_init

    def objective(self, xp: Namespace, network: Sequential, data: dict[str, Any]) -> Array:
        x, y, weights = data["rows"]
        loss = xp.sum(weights * self.task.loss(xp, network(x), y))
        if isinstance(self.task, Regression) and self.task.targets > 1:
            # scikit-learn descends the sum over the targets, but reports their mean squared error.
            reported = self.task.targets if self.task.poisson or self.is_lbfgs else 1
            excess = (self.task.targets - reported) * stop_gradient(loss)
            loss = self.task.targets * loss - excess
        matrices = [w for key, w in network.state_dict().items() if key.endswith(".weight")]
        penalty = data["alpha"] / 2 * sum(xp.sum(w * w) for w in matrices)
        return (loss + penalty) / xp.sum(weights)

    def _data(self, rows: Rows) -> dict[str, Any]:
        weights = np.ones(len(rows.y), np.float32) if rows.weights is None else rows.weights
        return {"rows": (rows.x, rows.y, weights), "alpha": self.settings.alpha}

    def _optimizer(self) -> Adam | SGD | LBFGS:
        settings = self.settings
        if self.is_lbfgs:
            return LBFGS(history=10, tolerance=settings.tol)
        if settings.solver == "adam":
            betas = settings.beta_1, settings.beta_2
            return Adam(settings.learning_rate_init, betas, settings.epsilon)
        nesterov = bool(settings.nesterovs_momentum and settings.momentum)
        return _SklearnSGD(lambda step: self.record.rate, settings.momentum, nesterov)

    def run(
        self,
        examples: Examples,
        validation: Rows | None,
        rng: np.random.Generator,
        incremental: bool,
    ) -> int:
        """Returns the number of epochs."""
        settings, rows = self.settings, examples.usable
        if incremental and (self.is_lbfgs or settings.early_stopping):
            raise ValueError("partial_fit does not support early_stopping=True or the lbfgs solver")
        if settings.early_stopping and validation is None and not self.is_lbfgs:
            held_out = self._held_out(examples, rng)
            rows, validation = examples.without(held_out), examples.take(held_out)
        if validation is not None:
            self.best = Best(self.network, validation, lambda *given: -self.task.score(*given))
        limit = min(settings.max_iter, settings.max_fun) if self.is_lbfgs else settings.max_iter
        try:
            self._fit(self._source(examples, rows, rng), len(rows), 1 if incremental else limit)
        except KeyboardInterrupt:
            if incremental:  # or the user's loop over the pieces could not be stopped
                raise
            warnings.warn("Training interrupted by user.", stacklevel=4)
        if self.best:
            self.best.restore()
        if self.epochs == limit and not (incremental or self.converged):
            warnings.warn(
                f"Maximum iterations ({limit}) reached and the optimization hasn't converged yet.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return self.epochs

    def _held_out(self, examples: Examples, rng: np.random.Generator) -> Matrix:
        wanted = math.ceil(self.settings.validation_fraction * len(examples.usable))
        held_out = examples.shuffled(self.task, rng)[: examples.most_held_out(wanted)]
        if len(held_out) < 2:
            raise ValueError("The validation set is too small: raise validation_fraction")
        if len(held_out) == len(examples.usable):
            raise ValueError("no rows are left to train on: lower validation_fraction")
        return held_out

    def _source(self, examples: Examples, rows: Matrix, rng: np.random.Generator) -> Any:
        if examples.x is None and not self.is_lbfgs:
            order = rng if self.settings.shuffle else None
            return Batches(examples, rows, self.settings.batch_size, order, self._data)
        return self._data(examples.take(slice(None) if len(rows) == len(examples.y) else rows))

    def _fit(self, source: Any, rows: int, epochs: int) -> None:
        deadline = time.monotonic() + self.budget.seconds
        with threads_limited(self.budget.threads):
            self.network.fit(
                source,
                objective=self.objective,
                optimizer=self._optimizer(),
                epochs=epochs,
                batch_size=self.settings.batch_size,
                shuffle=self.settings.shuffle,
                callback=lambda history: self._after_epoch(history, rows),
                stop=lambda: time.monotonic() > deadline,
                # With `verbose`, lines are printed in place of the bar.
                progress=None if self.budget.progress is None else False,
            )

    def _after_epoch(self, history: History, rows: int) -> bool:
        record, loss = self.record, history.loss[-1]
        improvement = min(record.loss_curve, default=math.inf) - loss
        record.loss_curve.append(loss)
        record.rows_seen += rows
        self.epochs += 1
        self._say(f"Iteration {len(record.loss_curve)}, loss = {loss:.8f}")
        if self.best:
            before = self.best.error
            self.best.check()
            improvement = before - self.best.errors[-1]
            record.validation_scores.append(-self.best.errors[-1])
            self._say(f"Validation score: {record.validation_scores[-1]:f}")
        if not self.is_lbfgs:
            self._adapt(improvement)
        return self.converged

    def _adapt(self, improvement: float) -> None:
        """Set the next epoch's learning rate, or decide that training has converged."""
        settings, record = self.settings, self.record
        if settings.learning_rate == "invscaling":
            record.rate = record.first_rate / (record.rows_seen + 1) ** settings.power_t
        record.stalled = record.stalled + 1 if improvement < settings.tol else 0
        if record.stalled <= settings.n_iter_no_change:
            return
        record.stalled = 0
        if settings.solver == "sgd" and settings.learning_rate == "adaptive" and record.rate > 1e-6:
            record.rate /= 5
        else:
            self.converged = True

    def _say(self, line: str) -> None:
        if self.budget.progress:
            print(line)
