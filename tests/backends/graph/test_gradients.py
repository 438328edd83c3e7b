import numpy as np
import pytest
from differences import ROWS, check_derivatives, evaluate, variables

from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.gradients import FLAT, RULES, crosses_rows, gradients, tangent
from mlpcore.backends.graph.nodes import Graph
from mlpcore.backends.graph.recorded import Recorded

N = 7
SHAPES = {"a": (N, 3), "b": (N, 3), "row": (1, 3), "column": (N, 1), "one": (1, 1), "w": (4, 3)}
_rng = np.random.default_rng(1)
ARRAYS = {name: _rng.standard_normal(shape) for name, shape in SHAPES.items()}
ARRAYS["index"] = np.array([[0, 3, 3, 1, 0, 3, 1]]).T
a, b, row, column, one, w, index = variables(ARRAYS, N)

UNARY = ["negative", "abs", "exp", "expm1", "tanh", "erf", "sin", "cos"]
BINARY = ["add", "subtract", "multiply", "divide", "copysign", "maximum", "minimum", "atan2"]
PAIRS = [(a, b), (a, row), (column, a), (row, column), (one, a), (w, one)]
CASES = {
    **{op: [getattr(xp, op)(a)] for op in UNARY},
    **{op: [getattr(xp, op)(a * a + 0.1)] for op in ("sqrt", "log", "log1p")},
    **{op: [getattr(xp, op)(x, y + 0.3 * xp.sign(y)) for x, y in PAIRS] for op in BINARY},
    "pow": [xp.pow(x * x + 0.1, y) for x, y in PAIRS],
    "where": [xp.where(b > 0, x, y) for x, y in PAIRS[:5]],
    "broadcast": [xp.broadcast_to(x, a.shape) for x in (row, column, one)],
    "sum": [xp.sum(x, axis) for x in (a, w) for axis in (0, 1, None)],
    "max": [xp.max(x, axis) for x in (a, w) for axis in (0, 1, None)],
    "matmul": [a @ w.T, a @ (w.T @ w), Recorded(prim.matmul("tn", a.node, b.node)), w @ w.T],
    "transpose": [w.T],
    "columns": [a[:, 1:], a[:, [2, 0, 2, 2]]],
    "concat": [xp.concat([a, column, a], axis=1)],
    "gather": [xp.take(w, index[:, 0], axis=0)],
    "scatter_add": [Recorded(prim.scatter_add(a.node, index.node, 4))],
}


def test_every_primitive_has_a_rule_or_is_flat():
    assert RULES.keys() | FLAT == prim.PRIMITIVES
    assert not RULES.keys() & FLAT


def test_every_rule_has_a_case():
    assert CASES.keys() | {"astype"} == RULES.keys()


@pytest.mark.parametrize("op", CASES)
def test_rule_to_third_order(op):
    for case in CASES[op]:
        assert op in {node.op for node in Graph(case=case.node).nodes()}
        # The sine gives linear operations higher derivatives to get right.
        check_derivatives(xp.sin(case).node, ARRAYS, N, order=3)


NEAR_ZERO = 0.5 * xp.tanh(a)
COMPOSED = {
    **{f: getattr(xp, f)(NEAR_ZERO) for f in ("tan", "asin", "acos", "atan", "atanh")},
    **{f: getattr(xp, f)(a) for f in ("sinh", "cosh", "asinh", "square")},
    **{f: getattr(xp, f)(a * a + 1.5) for f in ("log2", "log10", "acosh", "reciprocal")},
    **{f: getattr(xp, f)(a, b) for f in ("hypot", "logaddexp", "remainder", "vecdot")},
    **{f: getattr(xp, f)(a, axis=1) for f in ("prod", "min", "var", "std")},
    "clip": xp.clip(a, -0.5, b),
    "take_along_axis": xp.take_along_axis(a, index % 3, axis=1),
    "mean over rows": xp.mean(a * a, axis=0),
}


@pytest.mark.parametrize("name", COMPOSED)
def test_functions_made_of_primitives(name):
    check_derivatives(COMPOSED[name].node, ARRAYS, N)


def slope(output, source, **arrays):
    return evaluate(gradients(output.node, [source.node])[0], ARRAYS | arrays, N)


def test_a_conversion_hands_the_gradient_back_in_the_first_dtype():
    found = slope(xp.astype(a, xp.float32) ** 2, a)
    assert found.dtype == np.float64
    np.testing.assert_allclose(found, 2 * ARRAYS["a"], rtol=1e-6)


@pytest.mark.parametrize(
    "flat",
    [xp.floor(a), xp.round(a), xp.sign(a), xp.stop_gradient(a), xp.astype(a, xp.int64) * 1.0, b],
)
def test_nothing_flows_through_what_is_flat(flat):
    assert slope(flat, a).tolist() == np.zeros((N, 3)).tolist()


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (xp.abs(a), 0),
        (xp.maximum(a, 0), 0),
        (xp.maximum(a, a), 1),
        (xp.clip(a, 0, 1), 1),
        (xp.max(a, axis=1), 1 / 3),
        (xp.pow(a, 2.5), 0),
        (xp.pow(a, 0 * b), 0),
        (xp.pow(0 * b, a + 2), 0),
        (xp.asinh(a), 1),
        (xp.logaddexp(a, 0), 0.5),
    ],
)
def test_slopes_at_exactly_zero(output, expected):
    np.testing.assert_allclose(slope(output, a, a=np.zeros((N, 3))), np.full((N, 3), expected))


def test_a_tangent_is_the_directional_derivative():
    found = evaluate(tangent(xp.sin(a @ w.T).node, a.node, b.node), ARRAYS, N)
    x, direction, matrix = ARRAYS["a"], ARRAYS["b"], ARRAYS["w"]
    np.testing.assert_allclose(found, np.cos(x @ matrix.T) * (direction @ matrix.T))


def test_crossing_rows_is_noticed():
    assert not crosses_rows((xp.sum(a @ w.T, axis=1, keepdims=True) * xp.mean(b)).node, a.node)
    assert crosses_rows((a - xp.mean(a, axis=0)).node, a.node)
    assert crosses_rows(xp.take(a, xp.arange(ROWS) - 1, axis=0).node, a.node)
