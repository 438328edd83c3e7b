"""One plain network, with the parameters of `sklearn.neural_network`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from mlpcore import Activation, Layer, Linear, Sequential
from mlpcore.estimators.encoder import Encoder
from mlpcore.estimators.preparation import Preparation
from mlpcore.estimators.tasks import Task
from mlpcore.names import choose, positive_number, real_number, whole_number

_ACTIVATIONS = {"identity": "identity", "logistic": "sigmoid", "tanh": "tanh", "relu": "relu"}
_SOLVERS = "adam", "sgd", "lbfgs"
_SCHEDULES = "constant", "invscaling", "adaptive"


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
        choose("solver", self.solver, dict.fromkeys(_SOLVERS))
        choose("learning_rate", self.learning_rate, dict.fromkeys(_SCHEDULES))
        if self.n_iter_no_change != math.inf:
            whole_number("n_iter_no_change", self.n_iter_no_change)
        for name in ("batch_size", "max_iter", "max_fun"):
            whole_number(name, getattr(self, name))
        for name in ("alpha", "power_t", "tol", "epsilon"):
            real_number(name, getattr(self, name))
        positive_number("learning_rate_init", self.learning_rate_init)
        for name in ("validation_fraction", "beta_1", "beta_2"):
            real_number(name, getattr(self, name), 0, 1)


def build(
    settings: Settings, preparation: Preparation, task: Task, seed: int, device: str
) -> Sequential:
    encoder = Encoder(preparation, rich=False)
    widths = [encoder.n_out, *settings.hidden_layer_sizes, task.n_out]
    layers: list[Layer] = [encoder]
    for n_in, n_out in pairwise(widths):
        layers += [Linear(n_in, n_out), Activation(_ACTIVATIONS[settings.activation])]
    network = Sequential(layers[:-1], n_in=preparation.width, seed=seed, device=device)
    rng, start = np.random.default_rng(seed), {}
    factor = 2 if settings.activation == "logistic" else 6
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

    first_rate: float
    rate: float
    loss_curve: list[float] = field(default_factory=list)
    validation_scores: list[float] = field(default_factory=list)
    rows_seen: int = 0
    stalled: int = 0
