"""The weights and data of a case. Every process draws the same ones from a fixed seed."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpcore.bench.workloads import Case, Workload

Array = NDArray[Any]
Weights = dict[str, Array]

LEARNING_RATE = 1e-3


@dataclass(frozen=True)
class Layer:
    """A position in the matching `torch.nn.Sequential`."""

    position: int
    kind: str  # "linear", a norm's name or an activation's name.
    n_in: int
    n_out: int
    dtype: str

    @property
    def epsilon(self) -> float:
        """PyTorch's default for a norm, which mlpcore follows."""
        return float(np.finfo(self.dtype).eps) if self.kind == "rms" else 1e-5

    def key(self, name: str) -> str:
        return f"{self.position}.{name}"


def layers_of(workload: Workload) -> list[Layer]:
    *hidden, last = pairwise(workload.widths)
    stack = []
    for n_in, n_out in hidden:
        stack.append(("linear", n_in, n_out))
        if workload.norm:
            stack.append((workload.norm, n_out, n_out))
        stack.append((workload.activation, n_out, n_out))
    stack.append(("linear", *last))
    return [Layer(position, *layer, workload.dtype) for position, layer in enumerate(stack)]


class Problem:
    """A case with its arrays, each drawn when first asked for."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.workload = case.workload
        self.layers = layers_of(case.workload)

    def draw(self) -> None:
        """Draw the arrays now, before a clock starts."""
        _ = self.weights, self.x, self.labels

    @cached_property
    def weights(self) -> Weights:
        """Keyed as a `state_dict`. None is 0 or 1, so that leaving one out changes the answer."""
        rng = np.random.default_rng(0)
        drawn = {}
        for layer in self.layers:
            n = layer.n_out
            if layer.kind == "linear":
                drawn[layer.key("weight")] = rng.normal(0, layer.n_in**-0.5, (n, layer.n_in))
            if layer.kind in ("batch", "layer", "rms"):
                drawn[layer.key("weight")] = rng.uniform(0.8, 1.2, n)
            if layer.kind in ("linear", "batch", "layer"):
                drawn[layer.key("bias")] = rng.normal(0, 0.1, n)
            if layer.kind == "batch":
                drawn[layer.key("running_mean")] = rng.normal(0, 0.1, n)
                drawn[layer.key("running_var")] = rng.uniform(0.5, 1.5, n)
        return {key: value.astype(self.workload.dtype) for key, value in drawn.items()}

    @cached_property
    def x(self) -> Array:
        """The rows of one call, or of a whole epoch."""
        shape = (self.case.rows * self.case.steps, self.workload.widths[0])
        drawn = np.random.default_rng(1).standard_normal(shape, dtype=np.float32)
        return drawn.astype(self.workload.dtype, copy=False)

    @cached_property
    def labels(self) -> Array:
        """Classes given by a random linear rule, so that there is something to learn."""
        shape = (self.workload.widths[0], self.workload.widths[-1])
        rule = np.random.default_rng(2).standard_normal(shape, dtype=np.float32)
        labels: Array = np.argmax(self.x @ rule, axis=1)
        return labels

    @property
    def batches(self) -> list[tuple[Array, Array, Array]]:
        """For a loop of single steps: each step's rows and labels, and the one row run after it."""
        steps = self.case.steps
        pairs = zip(np.split(self.x, steps), np.split(self.labels, steps), strict=True)
        return [(x, labels, x[:1]) for x, labels in pairs]
