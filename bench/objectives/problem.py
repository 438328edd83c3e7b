"""The weights and data of an objective. Every process draws the same ones from a fixed seed."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np

from mlpcore.bench.objectives.workloads import EDGE_ROWS, ObjectiveCase
from mlpcore.bench.problem import Array, Weights


class ObjectiveProblem:
    def __init__(self, case: ObjectiveCase) -> None:
        self.case, rng = case, np.random.default_rng(0)
        self.parameter = "nu" if case.is_physics else "log_alpha"
        self.weights: Weights = {self.parameter: np.array(0.1, np.float32)}
        """Keyed as a group's `state_dict`."""
        # The solution must curve, or a wrong second derivative would pass the check.
        gain = 3 if case.is_physics else 1
        for name, widths in case.networks.items():
            for i, (n_in, n_out) in enumerate(pairwise(widths)):
                scale = gain / n_in**0.5
                self.weights[f"{name}.{2 * i}.weight"] = _uniform(rng, n_out, n_in) * scale
                self.weights[f"{name}.{2 * i}.bias"] = _uniform(rng, n_out) * 0.1

    def points(self) -> tuple[Array, Array, Array]:
        """An epoch's points inside the domain, and those on its edge with their known values."""
        rng = np.random.default_rng(1)
        inside = _uniform(rng, self.case.rows * self.case.steps, 2)
        edge = _uniform(rng, EDGE_ROWS, 2)
        return inside, edge, -np.sin(np.pi * edge[:, :1])

    def transitions(self) -> list[tuple[tuple[Array, ...], tuple[Array, Array]]]:
        """For each update, the batch of the critics and that of the actor."""
        rng, batches = np.random.default_rng(1), []
        for _ in range(self.case.steps):
            *critics, noise = (_uniform(rng, self.case.rows, n) for n in (3, 1, 1, 3, 1, 1))
            batches.append((tuple(critics), (critics[0], noise)))
        return batches

    def model(
        self,
        weights: Mapping[str, Any],
        linear: Callable[[Any, Any, Any], Any],
        activation: Callable[[Any], Any],
    ) -> SimpleNamespace:
        """The members as functions of these weights, for a library that has no groups."""

        def forward(name: str, h: Any) -> Any:
            for i in range(len(self.case.networks[name]) - 1):
                weight, bias = (weights[f"{name}.{2 * i}.{kind}"] for kind in ("weight", "bias"))
                h = linear(activation(h) if i else h, weight, bias)
            return h

        networks = {name: partial(forward, name) for name in self.case.networks}
        return SimpleNamespace(**networks, **{self.parameter: weights[self.parameter]})


def _uniform(rng: np.random.Generator, *shape: int) -> Array:
    return rng.uniform(-1, 1, shape).astype(np.float32)


def under(weights: Mapping[str, Any], members: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in weights.items() if key.partition(".")[0] in members}
