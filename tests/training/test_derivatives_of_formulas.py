"""Every activation, layer and loss against finite differences, to second order."""

from functools import partial

import numpy as np
import pytest
from differences import check_derivatives, evaluate, variables
from training_kit import Center, Tied

import mlpcore
from mlpcore import formulas
from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.gradients import gradients
from mlpcore.formulas import activations, losses
from mlpcore.layers import BUILT_IN, Expression

N = 7
_rng = np.random.default_rng(2)
Z, TARGET = 2 * _rng.standard_normal((2, N, 4))
SHARES = _rng.dirichlet(np.ones(4), N)
LABELS = _rng.integers(4, size=(N, 1))


@pytest.mark.parametrize("name", activations.BY_NAME)
def test_activation(name):
    (z,) = variables({"z": Z}, N)
    check_derivatives(activations.BY_NAME[name](xp, z).node, {"z": Z}, N)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("identity", 1, 0),
        ("relu", 0, 0),
        ("leaky_relu", 0.01, 0),
        ("elu", 1, 1),
        ("selu", 1.7580993408473766, 1.7580993408473766),
        ("gelu", 0.5, np.sqrt(2 / np.pi)),
        ("gelu_tanh", 0.5, np.sqrt(2 / np.pi)),
        ("silu", 0.5, 0.5),
        ("mish", 0.6, 0.64),
        ("softplus", 0.5, 0.25),
        ("sigmoid", 0.25, 0),
        ("tanh", 1, 0),
        ("sin", 1, 0),
    ],
)
def test_activation_at_exactly_zero(name, first, second):
    """At a kink, the derivatives are those from the left."""
    arrays = {"z": np.zeros((N, 1))}
    (z,) = variables(arrays, N)
    (slope,) = gradients(activations.BY_NAME[name](xp, z).node, [z.node])
    (bend,) = gradients(slope, [z.node])
    found = [evaluate(node, arrays, N)[0, 0] for node in (slope, bend)]
    assert found == pytest.approx([first, second], abs=1e-14)


LAYERS = [
    mlpcore.Linear(4, 3),
    mlpcore.Linear(4, 1, bias=False),
    mlpcore.Activation("gelu"),
    mlpcore.BatchNorm(4),
    mlpcore.LayerNorm(4),
    mlpcore.RMSNorm(4),
    mlpcore.Dropout(0.4),
    mlpcore.Embedding(4, 3, columns=[0, 2]),
    mlpcore.Residual([mlpcore.Linear(4, 4), mlpcore.BatchNorm(4), mlpcore.Activation("tanh")]),
    Expression(
        "gate", 4, [["linear", 0, "w"], ["dropout", 1, 0.4], ["multiply", 0, 2]], {"w": [4, 4]}
    ),
    Tied(4, 3),
    Center(4),
]


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: type(layer).__name__)
def test_layer(layer, training):
    net = mlpcore.Sequential([layer, mlpcore.Activation("sin")], n_in=4, dtype="float64", seed=0)
    rng, arrays = np.random.default_rng(0), {}
    for key, value in net.state_dict().items():
        moved = value + rng.random(value.shape) if value.dtype.kind == "f" else value
        arrays[key] = np.atleast_2d(moved)
    by = [*arrays, "x"]
    arrays |= {"x": Z, "key": np.array([[5]], np.uint32)}
    if isinstance(layer, mlpcore.Embedding):
        arrays["x"], by = rng.integers(4, size=Z.shape).astype(float), by[:-1]
    key = prim.input_("key", (1, 1), "uint32") if training else None
    architecture = net._architecture()
    check_derivatives(architecture.apply(architecture.input(), key).outputs[-1], arrays, N, by)


LOSSES = [
    (formulas.mse, TARGET),
    (formulas.mae, TARGET),
    (formulas.huber, TARGET),
    (partial(formulas.quantile, q=0.2), TARGET),
    (partial(formulas.quantile, q=[0.1, 0.3, 0.5, 0.9]), TARGET[:, :1]),
    (formulas.poisson, np.abs(TARGET)),
    (formulas.gaussian, TARGET[:, :2]),
    (formulas.cross_entropy, LABELS),
    (formulas.cross_entropy, SHARES),
    (partial(formulas.cross_entropy, smoothing=0.2), LABELS),
    (formulas.binary_cross_entropy, SHARES),
]


@pytest.mark.parametrize(("loss", "target"), LOSSES)
def test_loss(loss, target):
    arrays = {"output": Z, "target": target}
    check_derivatives(loss(xp, *variables(arrays, N)).node, arrays, N)


@pytest.mark.parametrize(
    ("loss", "target", "first", "second"),
    [
        (formulas.mae, 0, 0, 0),
        (formulas.huber, 0, 0, 1),
        (formulas.huber, 1, -1, 1),
        (formulas.binary_cross_entropy, 0, 0.5, 0.25),
        (formulas.binary_cross_entropy, 1, -0.5, 0.25),
    ],
)
def test_loss_at_exactly_zero(loss, target, first, second):
    arrays = {"output": np.zeros((N, 1)), "target": np.full((N, 1), float(target))}
    output, given = variables(arrays, N)
    (slope,) = gradients(loss(xp, output, given).node, [output.node])
    (bend,) = gradients(slope, [output.node])
    assert [evaluate(node, arrays, N)[0, 0] for node in (slope, bend)] == [first, second]


def test_no_layer_or_loss_is_left_out():
    assert {type(layer) for layer in LAYERS} >= set(BUILT_IN.values())
    assert {getattr(f, "func", f) for f, _ in LOSSES} == set(losses.BY_NAME.values())
