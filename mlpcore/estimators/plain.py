"""One plain network, with the parameters and meanings of `sklearn.neural_network`."""

from __future__ import annotations

import math
import time
import warnings
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mlpcore import LBFGS, SGD, Activation, Adam, History, Layer, Linear, Sequential
from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.estimators.encoder import Encoder
from mlpcore.estimators.examples import Batches, Best, Examples, Rows
from mlpcore.estimators.preparation import Preparation
from mlpcore.estimators.tasks import Task
from mlpcore.names import choose, positive_number, real_number, whole_number

_ACTIVATIONS = {"identity": "identity", "logistic": "sigmoid", "tanh": "tanh", "relu": "relu"}


@dataclass
class Settings:
    """scikit-learn's defaults. Naming any of these asks for a plain network."""

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    solver: str = "adam"
    alpha: float = 1e-4
    batch_size: int = 200
    learning_rate: str = "constant"
    learning_rate_init: float = 1e-3
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    tol: float = 1e-4
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15_000

    def __post_init__(self) -> None:
        sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        self.hidden_layer_sizes = [whole_number("each of hidden_layer_sizes", n) for n in sizes]
        choose("activation", self.activation, _ACTIVATIONS)
        choose("solver", self.solver, dict.fromkeys(("adam", "sgd", "lbfgs")))
        choose(
            "learning_rate",
            self.learning_rate,
            dict.fromkeys(("constant", "invscaling", "adaptive")),
        )
        for name in ("batch_size", "max_iter", "max_fun"):
            whole_number(name, getattr(self, name))
        for name in ("alpha", "power_t", "tol"):
            real_number(name, getattr(self, name))
        positive_number("learning_rate_init", self.learning_rate_init)
        real_number("validation_fraction", self.validation_fraction, 0, 1)


def build(
    settings: Settings, preparation: Preparation, task: Task, seed: int, device: str
) -> Sequential:
    encoder = Encoder(preparation, rich=False)
    widths = [encoder.n_out, *settings.hidden_layer_sizes, task.n_out]
    layers: list[Layer] = [encoder]
    for n_in, n_out in pairwise(widths):
        layers += [Linear(n_in, n_out), Activation(_ACTIVATIONS[settings.activation])]
    network = Sequential(layers[:-1], n_in=preparation.width, seed=seed, device=device)
    rng, factor, start = (
        np.random.default_rng(seed),
        2 if settings.activation == "logistic" else 6,
        {},
    )
    for position, layer in enumerate(layers):
        if isinstance(layer, Linear):
            bound = math.sqrt(factor / (layer.n_in + layer.n_out))
            start[f"{position}.weight"] = rng.uniform(-bound, bound, (layer.n_out, layer.n_in))
            start[f"{position}.bias"] = rng.uniform(-bound, bound, layer.n_out)
    network.load_state_dict(start, strict=False)
    return network


@dataclass
class Record:
    """What scikit-learn's fitted attributes show, and what a later call goes on from."""

    rate: float
    loss_curve: list[float] = field(default_factory=list)
    validation_scores: list[float] = field(default_factory=list)
    rows_seen: int = 0
    stalled: int = 0
    iterations: int = 0


class Solver:
    """Translates the settings into one call of `fit`."""

    def __init__(
        self, network: Sequential, settings: Settings, task: Task, record: Record, verbose: bool
    ) -> None:
        self.network, self.settings, self.task = network, settings, task
        self.record, self.verbose = record, verbose
        self.best: Best | None = None
        self.converged = False

    def objective(self, xp: Namespace, network: Sequential, data: dict[str, Any]) -> Array:
        x, y, weights = data["rows"]
        matrices = [w for key, w in network.state_dict().items() if key.endswith(".weight")]
        penalty = data["alpha"] / 2 * sum(xp.sum(w * w) for w in matrices)
        return (xp.sum(weights * self.task.loss(xp, network(x), y)) + penalty) / xp.sum(weights)

    def _data(self, rows: Rows) -> dict[str, Any]:
        weights = np.ones(len(rows.y), np.float32) if rows.weights is None else rows.weights
        return {"rows": (rows.x, rows.y, weights), "alpha": self.settings.alpha}

    def _optimizer(self) -> Adam | SGD | LBFGS:
        settings = self.settings
        if settings.solver == "lbfgs":
            return LBFGS(history=10, tolerance=settings.tol)
        if settings.solver == "adam":
            betas = settings.beta_1, settings.beta_2
            return Adam(settings.learning_rate_init, betas, settings.epsilon)
        nesterov = bool(settings.nesterovs_momentum and settings.momentum)
        return SGD(lambda step: self.record.rate, settings.momentum, nesterov)

    def run(
        self,
        examples: Examples,
        validation: Rows | None,
        rng: np.random.Generator,
        seconds: float,
        progress: bool | None,
        incremental: bool,
    ) -> None:
        settings, rows, whole = self.settings, examples.usable, self.settings.solver == "lbfgs"
        if incremental and (whole or settings.early_stopping):
            raise ValueError("partial_fit does not support early_stopping=True or the lbfgs solver")
        if settings.early_stopping and validation is None and not whole:
            count = examples.most_held_out(math.ceil(settings.validation_fraction * len(rows)))
            held_out = examples.shuffled(self.task, rng)[:count]
            if len(held_out) < 2 or len(held_out) == len(rows):
                raise ValueError("The validation set is too small: raise validation_fraction")
            rows, validation = examples.without(held_out), examples.take(held_out)
        if validation is not None:
            self.best = Best(self.network, validation, lambda *given: -self.task.score(*given))
        self.rows, self.record.iterations = len(rows), 0
        if examples.x is None and not whole:
            order = rng if settings.shuffle else None
            data: Any = Batches(examples, rows, settings.batch_size, order, self._data)
        else:
            all_rows = examples.x is not None and len(rows) == len(examples.y)
            data = self._data(examples.take(slice(None) if all_rows else rows))
        limit = min(settings.max_iter, settings.max_fun) if whole else settings.max_iter
        deadline = time.monotonic() + seconds
        self.network.fit(
            data,
            objective=self.objective,
            optimizer=self._optimizer(),
            epochs=1 if incremental else limit,
            batch_size=settings.batch_size,
            shuffle=settings.shuffle,
            callback=self._after_epoch,
            stop=lambda: time.monotonic() > deadline,
            progress=progress,
        )
        if self.best:
            self.best.restore()
        if self.record.iterations == limit and not (incremental or self.converged):
            warnings.warn(
                f"Maximum iterations ({limit}) reached and the optimization hasn't converged yet.",
                ConvergenceWarning,
                stacklevel=5,
            )

    def _after_epoch(self, history: History) -> bool:
        settings, record = self.settings, self.record
        improvement = min(record.loss_curve, default=math.inf) - history.loss[-1]
        record.loss_curve.append(history.loss[-1])
        record.iterations += 1
        record.rows_seen += self.rows
        if self.verbose:
            print(f"Iteration {len(record.loss_curve)}, loss = {history.loss[-1]:.8f}")
        if self.best:
            before = self.best.error
            self.best.check()
            improvement = before - self.best.errors[-1]
            record.validation_scores.append(-self.best.errors[-1])
        if settings.solver == "lbfgs":
            return False
        if settings.learning_rate == "invscaling":
            record.rate = settings.learning_rate_init / (record.rows_seen + 1) ** settings.power_t
        record.stalled = record.stalled + 1 if improvement < settings.tol else 0
        if record.stalled > settings.n_iter_no_change:
            adapts = settings.solver == "sgd" and settings.learning_rate == "adaptive"
            self.converged = not adapts or record.rate <= 1e-6
            record.rate, record.stalled = record.rate / (1 if self.converged else 5), 0
        return self.converged
