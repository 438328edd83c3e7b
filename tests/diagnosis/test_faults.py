"""Networks that are broken on purpose get their fault named, and healthy ones get none."""

import numpy as np
import pytest

import mlpcore
from mlpcore import MLP, Activation, LayerNorm, Linear, Residual, Sequential, diagnose

X = np.random.default_rng(0).standard_normal((200, 16))


def deep(depth, *arguments, **options):
    return MLP([16, *[48] * depth, 3], *arguments, **{"seed": 0} | options)


def normal(deviation):
    return lambda xp, n_in, n_out, rng: rng.normal(0, deviation, (n_out, n_in))


def changed(net, key, change):
    net.load_state_dict({key: change(net.state_dict()[key].copy())}, strict=False)
    return net


def residual(blocks, *norm, last=None):
    block = Residual([*norm, Linear(48, 48), Activation("relu"), Linear(48, 48, initializer=last)])
    return Sequential([Linear(16, 48), *[block] * blocks, Linear(48, 3)], seed=0)


def own_relu(xp, z):
    return xp.where(z > 0, z, 0)


def softsign(xp, z):
    return z / (1 + xp.abs(z))


def hard_tanh(xp, z):
    return xp.clip(z, -1, 1)


def relu6(xp, z):
    return xp.clip(z, 0, 6)


def kinds(net, x=X):
    return [finding.kind for finding in diagnose(net, x).findings]


BROKEN = {
    "large weights": (lambda: deep(10, init=normal(1)), "exploding", 'init="he_normal"'),
    "one hidden layer": (lambda: deep(1, init=normal(30)), "exploding", 'init="he_normal"'),
    "overflow": (lambda: deep(60, init=normal(2)), "exploding non-finite", 'init="he_normal"'),
    "plain residuals": (lambda: residual(30), "exploding", "LayerNorm"),
    "chaotic tanh": (lambda: deep(60, "tanh", init=normal(0.33)), "exploding", "xavier_uniform"),
    "small weights": (lambda: deep(10, init=normal(0.01)), "fading", 'init="he_normal"'),
    "underflow": (lambda: deep(50, init=normal(0.001)), "fading", 'init="he_normal"'),
    "zero weights": (lambda: deep(2, init=normal(0)), "fading", 'init="he_normal"'),
    "Xavier for relu": (lambda: deep(50, init="xavier_normal"), "fading", 'init="he_normal"'),
    "own rectifier": (lambda: deep(40, own_relu), "fading", 'init="he_normal"'),
    "small tanh": (lambda: deep(10, "tanh", init=normal(0.01)), "fading", "xavier_uniform"),
    "deep sigmoid": (lambda: deep(12, "sigmoid"), "fading", 'norm="batch"'),
    "deep silu": (lambda: deep(50, "silu"), "fading", 'norm="layer"'),
    "all dead": (lambda: changed(deep(3), "2.bias", lambda b: b - 50), "dead", "leaky_relu"),
    "half dead": (
        lambda: changed(deep(2), "0.bias", lambda b: b - 50 * (np.arange(48) % 2)),
        "dead",
        'init="he_normal"',
    ),
    "dead gelu": (lambda: changed(deep(2, "gelu"), "0.bias", lambda b: b - 50), "dead", "norm="),
    "own dead": (lambda: changed(deep(2, relu6), "0.bias", lambda b: b - 50), "dead", "he_normal"),
    "flat tanh": (lambda: deep(3, "tanh", init=normal(1)), "saturated", "xavier_uniform"),
    "flat sigmoid": (lambda: deep(2, "sigmoid", init=normal(3)), "saturated", "xavier_uniform"),
    "own flat": (lambda: deep(2, hard_tanh, init=normal(1)), "saturated", "xavier_uniform"),
    "NaN weight": (
        lambda: changed(deep(2), "2.weight", lambda w: w * np.nan),
        "non-finite",
        "'2.weight'",
    ),
    "own log": (lambda: deep(2, lambda xp, z: xp.log(z)), "non-finite", "output of layer 1"),
    "own root": (
        lambda: deep(2, lambda xp, z: xp.sqrt(z + xp.abs(z))),
        "non-finite",
        "gradient of layer 3",
    ),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_fault_is_named_with_its_remedy(name):
    build, expected, words = BROKEN[name]
    report = diagnose(build(), X)
    assert [finding.kind for finding in report.findings] == expected.split()
    assert words in str(report.findings[0])
    assert not report.healthy


def test_a_fault_is_placed_at_its_layer():
    net = changed(deep(4), "4.bias", lambda b: b - 50)
    assert diagnose(net, X).findings[0].position == "5"


@pytest.mark.parametrize("x", [1e4 * X, 1e-4 * X, X + 2000, X * ([1] * 15 + [500]), 0 * X])
def test_badly_scaled_inputs(x):
    assert kinds(deep(2), x)[0] == "inputs"


def test_inputs_are_blamed_for_the_saturation_that_they_cause():
    first, second = diagnose(deep(2, "tanh"), 255 * X).findings
    assert (first.kind, second.kind) == ("inputs", "saturated")
    assert "init=" not in second.remedy


def test_one_missing_value_among_many_rows():
    x = np.tile(X, (100, 1))
    x[12345, 7] = np.nan
    (finding,) = diagnose(deep(1), x).findings
    assert "nan in row 12345, column 7" in finding.problem


HEALTHY = {
    "linear": lambda: deep(0),
    "only an activation": lambda: Sequential([Activation("tanh")]),
    "50 relu": lambda: deep(50),
    "50 tanh": lambda: deep(50, "tanh"),
    "50 selu": lambda: deep(50, "selu"),
    "50 with dropout": lambda: deep(50, dropout=0.3),
    "50 BatchNorm": lambda: deep(50, norm="batch"),
    "50 BatchNorm sigmoid": lambda: deep(50, "sigmoid", "batch"),
    "50 LayerNorm silu": lambda: deep(50, "silu", "layer"),
    "50 RMSNorm": lambda: deep(50, norm="rms"),
    "50 residuals": lambda: residual(50, LayerNorm(48)),
    "residuals from zero": lambda: residual(5, last=normal(0)),
    "last layer from zero": lambda: changed(deep(2), "4.weight", lambda w: 0 * w),
    "large weights repaired": lambda: deep(10, norm="layer", init=normal(1)),
    "small weights repaired": lambda: deep(10, norm="batch", init=normal(0.01)),
    "softmax": lambda: deep(3, output_activation="softmax"),
    "sure sigmoid": lambda: changed(
        deep(2, output_activation="sigmoid"), "4.bias", lambda b: b + 9
    ),
    "own rectifier": lambda: deep(40, own_relu, init="he_normal"),
    **{f.__name__: lambda f=f: deep(3, f) for f in (softsign, hard_tanh, relu6)},
    **{
        name: lambda name=name: deep(3, name)
        for name in ("leaky_relu", "elu", "gelu", "mish", "softplus", "sigmoid", "sin")
    },
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_network_has_no_findings(name):
    assert diagnose(HEALTHY[name](), X).findings == []


@pytest.mark.parametrize("seed", range(1, 6))
def test_the_luck_of_a_deep_network_is_no_fault(seed):
    assert kinds(deep(50, seed=seed)) == []


def test_two_rows_do_not_make_units_dead():
    assert kinds(deep(10), X[:2]) == []


def test_inputs_may_be_ids_or_be_normalized_by_the_network():
    ids = np.random.default_rng(0).integers(1000, size=(200, 2))
    assert kinds(Sequential([mlpcore.Embedding(1000, 4), Linear(8, 3)], seed=0), ids) == []
    assert kinds(Sequential([mlpcore.BatchNorm(16), Linear(16, 3)], seed=0), 1e4 * X) == []


def test_the_usual_growth_through_batch_norms_is_a_note_and_more_is_a_fault():
    assert "50 BatchNorm layers" in diagnose(deep(50, norm="batch"), X).notes[0]
    assert diagnose(deep(5, norm="batch"), X).notes == []
    assert kinds(deep(120, norm="batch")) == ["exploding"]


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_well_trained_network_has_no_findings(activation):
    net, labels = deep(3, activation, output_activation="softmax"), X[:, :3].argmax(axis=1)
    history = net.fit(X, labels, "cross_entropy", mlpcore.Adam(0.02), epochs=100, progress=False)
    assert history.loss[-1] < 0.01
    assert kinds(net) == []


def test_a_network_ruined_by_training_is_named():
    net = deep(3, "tanh")
    net.fit(X, X[:, :3], optimizer=mlpcore.Adam(3.0), epochs=20, progress=False)
    assert "saturated" in kinds(net)


@pytest.mark.parametrize("seed", range(5))
def test_a_row_of_zeros_does_not_make_a_fresh_network_look_dead(seed):
    assert kinds(MLP([1, 64, 64, 1], seed=seed), np.linspace(0, 1, 99)[:, None]) == []
