"""The hidden layers of the network that is being fitted, on inputs within [−1, 1]."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mlpcore.approximation.box import Floats
from mlpcore.architecture import ROWS
from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph.gradients import gradients
from mlpcore.backends.graph.interpreter import Interpreter
from mlpcore.backends.graph.nodes import Graph
from mlpcore.backends.graph.recorded import placeholder
from mlpcore.formulas.activations import BY_NAME
from mlpcore.formulas.connections import linear


@dataclass(frozen=True, eq=False)
class Hidden:
    activation: str
    layers: tuple[Floats, ...]
    """A row for each unit: its weights, then its bias."""

    @classmethod
    def empty(cls, activation: str, n_in: int, depth: int) -> Hidden:
        widths = [n_in] + [0] * (depth - 1)
        return cls(activation, tuple(np.empty((0, width + 1)) for width in widths))

    @property
    def width(self) -> int:
        return len(self.layers[-1])

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    def units(self, layer: Floats, a: Floats) -> Floats:
        """What the units of `layer` give for the inputs `a`."""
        found: Floats = BY_NAME[self.activation](np, linear(np, a, layer[:, :-1], layer[:, -1]))
        return found

    def values(self, x: Floats) -> list[Floats]:
        """`x`, then the output of each layer."""
        values = [x]
        for layer in self.layers:
            values.append(self.units(layer, values[-1]))
        return values

    def slopes(self, x: Floats, readout: Floats) -> list[Floats]:
        """For each layer and point, the derivative of (last layer · readout) by each unit's sum."""
        inputs = {"x": x, "readout": readout[None, :]}
        for index, layer in enumerate(self.layers):
            inputs |= {f"weight {index}": layer[:, :-1], f"bias {index}": layer[None, :, -1]}
        backward = _backward(self.activation, (x.shape[1], *map(len, self.layers)))
        return list(backward(inputs, {ROWS: len(x)}).values())


@functools.lru_cache(maxsize=4)
def _backward(activation: str, widths: tuple[int, ...]) -> Interpreter:
    a, sums = placeholder("x", (ROWS, widths[0]), "float64"), []
    for index, (n_in, n_out) in enumerate(pairwise(widths)):
        weight = placeholder(f"weight {index}", (n_out, n_in), "float64")
        z = linear(xp, a, weight, placeholder(f"bias {index}", (n_out,), "float64"))
        a = BY_NAME[activation](xp, z)
        sums.append(z.node)
    slopes = gradients(a.node, sums, placeholder("readout", (widths[-1],), "float64").node)
    return Interpreter(Graph({str(index): slope for index, slope in enumerate(slopes)}), np)
