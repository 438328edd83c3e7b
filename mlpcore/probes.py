"""Recognizing a user's code by what it computes, so that a file never has to hold the code.

A probe is an input and what the layer gave for it. Unlike a hash, it outlasts renaming, tidying
and new releases.
"""

import math

import numpy as np
from numpy.typing import NDArray

from mlpcore.architecture import INPUT, KEY, OUTPUT, ROWS, Part
from mlpcore.backends.graph.interpreter import Interpreter
from mlpcore.backends.graph.nodes import Graph, Node, node, rewrite
from mlpcore.randomness import generator
from mlpcore.store import HostArrays


def _rows_for(n_in: int) -> int:
    return min(512, max(16, 4096 // n_in))


def make(part: Part, weights: HostArrays) -> HostArrays:
    rows = _rows_for(part.n_in)
    sizes = np.geomspace(1e-4, 1e5, rows)[:, None]
    x = generator(0, "probe").standard_normal((rows, part.n_in)) * sizes
    x[::4] = np.round(x[::4])  # for layers that take ids, and for exact zeros
    return {"input": x, **_responses(part, weights, x)}


def width(probe: HostArrays) -> int:
    """That of the input. A probe of another form than `make` gives is refused."""
    x = probe["input"]
    if x.ndim != 2 or not x.size or len(x) != _rows_for(x.shape[1]) or x.dtype != np.float64:
        raise ValueError(f"a probe's input cannot be {x.dtype}{list(x.shape)}")
    return int(x.shape[1])


def matches(part: Part, weights: HostArrays, probe: HostArrays) -> bool:
    # First, so that no output is computed that is larger than the file's.
    shape = len(probe["input"]), part.n_out
    if not probe["inference"].shape == probe["training"].shape == shape:
        return False
    for name, found in _responses(part, weights, probe["input"]).items():
        expected = probe[name]
        size = np.nan_to_num(np.abs(expected), posinf=0).max(axis=1, keepdims=True)
        with np.errstate(all="ignore"):
            if not np.allclose(found, expected, 1e-7, 1e-10 * (size + 1e-3), equal_nan=True):
                return False
    return True


def _responses(part: Part, weights: HostArrays, x: NDArray[np.float64]) -> HostArrays:
    """In float64, and with the weights nudged, since weights of zero would hide a difference."""

    def widened(n: Node) -> Node:
        if n.dtype != "float32":
            return n
        if n.op == "array":
            return node("astype", (n,), n.shape, "float64")
        return node(n.op, n.args, n.shape, "float64", n.attr)

    inputs = {INPUT: x, KEY: np.ones((1, 1), np.uint32)}
    for name, value in weights.items():
        nudge = 0.25 + 0.2 * np.sin(np.arange(math.prod(value.shape))).reshape(value.shape)
        inputs[name] = np.atleast_2d(value + nudge if value.dtype.kind == "f" else value)
    graph = Graph(inference=part.inference[OUTPUT], training=part.training[OUTPUT])
    return Interpreter(rewrite(graph, widened), np)(inputs, {ROWS: len(x)})
