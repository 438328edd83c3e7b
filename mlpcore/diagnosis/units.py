"""Dead and saturated units. An activation's own slopes tell which it can have, so any will do."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpcore.architecture import INPUT, OUTPUT, ROWS, Part
from mlpcore.backends.graph.gradients import gradients
from mlpcore.backends.graph.interpreter import Interpreter
from mlpcore.backends.graph.nodes import Graph

# Shares of an activation's steepest slope. The 0.01 of a leaky ReLU is not off.
FLAT, OFF = 0.1, 0.005


@dataclass(frozen=True)
class Units:
    dead: float | None = None
    """For a rectifier, the share of units that are off for every row."""
    always_on: float = 0.0
    saturated: float | None = None
    """For a bounded activation, the share of values on its flat ends."""


def is_activation(part: Part) -> bool:
    """Built in, or a user's or an imported layer that has no weights and keeps the width."""
    plain = part.inference.inputs().keys() == {INPUT} and part.n_in == part.n_out
    if part.kind == "Expression":
        return plain and not _mixes_units(part)  # which a norm with no weights does
    return part.kind == "Activation" or (part.kind == "custom" and plain)


def count(part: Part, z: NDArray[Any]) -> Units:
    """The state of a layer's units for the inputs `z`."""
    if not is_activation(part) or _mixes_units(part) or not np.isfinite(z).all():
        return Units()
    (derivative,) = gradients(part.inference[OUTPUT], [part.inference.inputs()[INPUT]])
    interpreter = Interpreter(Graph(slope=derivative), np)

    def slopes(at: Any) -> NDArray[Any]:
        rows = np.broadcast_to(np.reshape(at, (len(at), -1)), (len(at), part.n_in)).astype(z.dtype)
        slope: NDArray[Any] = np.abs(interpreter({INPUT: rows}, {ROWS: len(rows)})["slope"])
        return slope

    near, far = np.linspace(-1, 1, 20), np.geomspace(20, 1000, 16)
    steepest = np.nan_to_num(slopes(near), posinf=0).max() or np.median(slopes(far[-1:]))
    left, right, just_below = ((slopes(at) < OFF * steepest).all() for at in (-far, far, [-0.25]))
    rectifies = left and (just_below or not right)
    slope = slopes(z)
    off = (slope < OFF * steepest) & ((z <= 0) | (not right))
    on = ~off & (z > 0)
    # With biases at 0, a row of zeros sits on every unit's kink, and says nothing about any.
    always_on = (on | (z == 0)).all(axis=0) & on.any(axis=0)
    outer = z > 0.5 if rectifies else np.abs(z) > 0.5
    return Units(
        float(off.all(axis=0).mean()) if rectifies else None,
        float(always_on.mean()),
        float(((slope < FLAT * steepest) & outer).mean()) if left and right else None,
    )


def _mixes_units(part: Part) -> bool:
    return any(node.op in ("sum", "max", "matmul") for node in part.inference.nodes())
