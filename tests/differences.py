"""Checks a graph's derivatives against finite differences, in random directions."""

import numpy as np

from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph.gradients import gradients
from mlpcore.backends.graph.interpreter import Interpreter
from mlpcore.backends.graph.nodes import Graph, Rows
from mlpcore.backends.graph.recorded import Recorded, placeholder

ROWS = Rows()
STEP = 1e-4


def evaluate(node, arrays, rows):
    return Interpreter(Graph(result=node), np)(arrays, {ROWS: rows})["result"]


def variables(arrays, rows):
    """A placeholder for each matrix. Those with `rows` rows have a row axis."""
    return [
        placeholder(name, (ROWS if len(a) == rows else len(a), a.shape[1]), a.dtype.name)
        for name, a in arrays.items()
    ]


def check_derivatives(output, arrays, rows, by=None, order=2):
    """Each derivative of a random sum of `output` must be the slope of the one before."""
    rng, inputs = np.random.default_rng(0), Graph(output=output).inputs()
    by = [name for name in by or arrays if name in inputs and arrays[name].dtype.kind == "f"]
    assert by
    arrays = dict(arrays)

    def projected(node, name, vector):
        arrays[name] = vector
        return xp.sum(Recorded(node) * placeholder(name, node.shape, "float64"))

    mix = rng.standard_normal(evaluate(output, arrays, rows).shape)
    value = projected(output, "mix", mix).node
    for level in range(1, order + 1):
        direction = {name: rng.standard_normal(arrays[name].shape) for name in by}
        slopes = gradients(value, [inputs[name] for name in by])
        slope = sum(
            projected(each, f"direction {level} {name}", direction[name])
            for name, each in zip(by, slopes, strict=True)
        ).node
        far_back, back, on, far_on = (
            evaluate(value, arrays | {n: arrays[n] + k * STEP * direction[n] for n in by}, rows)
            for k in (-2, -1, 1, 2)
        )
        expected = (8 * (on - back) - (far_on - far_back)) / (12 * STEP)
        np.testing.assert_allclose(
            evaluate(slope, arrays, rows),
            expected,
            rtol=1e-7,
            atol=1e-8,
            equal_nan=False,
            err_msg=f"order {level}",
        )
        value = slope
