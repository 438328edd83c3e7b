"""One pass forward and one back, measured at every layer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpcore.architecture import KEY, ROWS, Architecture, Part
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.gradients import gradients
from mlpcore.backends.graph.interpreter import Interpreter
from mlpcore.backends.graph.nodes import Graph, Node
from mlpcore.diagnosis import units
from mlpcore.store import HostArrays

NORMS = ("BatchNorm", "LayerNorm", "RMSNorm")


@dataclass(frozen=True)
class Reading:
    """What was measured at the output of one layer."""

    position: str
    name: str
    width: int
    signal: float
    """The root mean square of its values."""
    gradient: float | None
    """The length of the gradient by a row of them, for one of length 1 at the logits."""
    dead: float | None
    saturated: float | None
    always_on: float = field(repr=False)
    part: Part = field(repr=False, compare=False)

    @property
    def label(self) -> str:
        return f"layer {self.position} ({self.name})"


@dataclass(frozen=True)
class Trace:
    readings: list[Reading]
    features: NDArray[Any]
    """What the first Linear layer is given."""


def trace(architecture: Architecture, weights: HostArrays, x: NDArray[Any]) -> Trace:
    source = architecture.input()
    steps = list(_steps(architecture.parts, source))
    # Losses see through a closing softmax or sigmoid, so the gradient starts before it.
    inner = [i for i, (part, _, _) in enumerate(steps) if not units.is_activation(part)]
    outputs = [output for _, _, output in steps[: max(inner, default=0) + 1]]
    logits = outputs[-1]
    slopes = gradients(logits, outputs, prim.input_("/seed", logits.shape, logits.dtype))
    # Signs that differ by row, since a norm removes a gradient that all rows or units share.
    seed = np.random.default_rng(0).choice([-1, 1], (len(x), logits.width)) / logits.width**0.5

    nodes = [source, *(output for _, _, output in steps), *slopes]
    inputs = {name: np.atleast_2d(value) for name, value in weights.items()}
    inputs |= {"x": x, "/seed": seed.astype(x.dtype)}
    graph = Graph({str(index): node for index, node in enumerate(nodes)})
    values = dict(zip(nodes, Interpreter(graph, np)(inputs, {ROWS: len(x)}).values(), strict=True))

    lengths = [size(values[slope]) * math.sqrt(slope.width) for slope in slopes]
    readings = []
    for index, (part, given, output) in enumerate(steps):
        state = units.count(part, values[given])
        readings.append(
            Reading(
                position=part.prefix[:-1],
                name=part.name,
                width=part.n_out,
                signal=size(values[output]),
                gradient=lengths[index] if index < len(lengths) else None,
                dead=state.dead,
                saturated=state.saturated,
                always_on=state.always_on,
                part=part,
            )
        )
    first = next((given for part, given, _ in steps if part.kind == "Linear"), source)
    return Trace(readings, values[first])


def size(values: NDArray[Any]) -> float:
    """The root mean square, with no square that overflows or vanishes."""
    largest = float(np.abs(values).max())
    if not 0 < largest < math.inf:
        return largest
    return largest * math.sqrt(np.mean(np.square(values / largest, dtype=np.float64)))


def _steps(parts: Sequence[Part], h: Node) -> Iterator[tuple[Part, Node, Node]]:
    """Each layer with its input and output, as in training but with no dropout."""
    for part in parts:
        if part.inside:
            inside = list(_steps(part.inside, h))
            yield from inside
            output = prim.elementwise("add", h, inside[-1][2])
        else:
            is_random = KEY in part.training.inputs()  # dropout, also inside another layer
            key = None if is_random else prim.constant(0, "uint32")
            (output,) = Architecture((part,), h.dtype).apply(h, key).outputs
        yield part, h, output
        h = output
