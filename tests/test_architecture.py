"""Users' activations and layers are recorded once, and every path uses that record."""

import numpy as np
import pytest
from textbook import assert_matches

import mlpcore as m

X = np.random.default_rng(0).standard_normal((6, 4), np.float32)


class Gated(m.Layer):
    n_in = 4

    def init(self, rng):
        return {"mix": rng.standard_normal((2, 2)), "gain": 3}

    def forward(self, xp, weights, h):
        return weights["gain"] * h[:, :2] * xp.tanh(h[:, 2:] @ weights["mix"])


def test_a_layer_with_weights(compile):
    net = m.Sequential([Gated()], compile=compile)
    expected = 3 * X[:, :2] * np.tanh(X[:, 2:] @ net.state_dict()["0.mix"].astype(float))
    assert_matches(net(X), expected)
    assert_matches(net.eager(X), expected)


def test_captured_values_are_those_of_the_moment_of_building(compile):
    captured = {"slope": 2.0, "shift": np.arange(4.0)}

    def f(xp, z):
        return captured["slope"] * z + captured["shift"]

    old = m.Sequential([m.Activation(f)], n_in=4, compile=compile)
    captured["slope"] = 3.0
    captured["shift"] += 1
    new = m.Sequential([m.Activation(f)], n_in=4, compile=compile)
    for net, expected in [(old, 2 * X + np.arange(4)), (new, 3 * X + np.arange(1, 5))]:
        for found in (net(X), net.eager(X), net.activations(X)[0], net.copy()(X)):
            assert_matches(found, expected)


@pytest.mark.parametrize(
    "f",
    [
        lambda xp, z: xp.ones_like(z),
        lambda xp, z: xp.broadcast_to(xp.arange(4), z.shape),
        lambda xp, z: z > 0,
        lambda xp, z: xp.argmax(z, axis=1, keepdims=True),
        lambda xp, z: z[:, ::-1],
    ],
)
def test_outputs_that_are_constant_or_not_floats(f, compile):
    net = m.Sequential([m.Activation(f)], n_in=4, compile=compile)
    for x in (X, X[:1], X):
        np.testing.assert_array_equal(net(x), f(np, x).astype(np.float32), strict=True)


@pytest.mark.parametrize(
    "f",
    [
        lambda xp, z: z - xp.mean(z, axis=0),
        lambda xp, z: z / xp.max(z),
        lambda xp, z: z / z.shape[0],
        lambda xp, z: z + xp.arange(z.shape[0])[:, None],
        lambda xp, z: xp.take(z, xp.argmax(z, axis=1), axis=0),
    ],
)
def test_a_row_may_not_depend_on_its_batch(f):
    with pytest.raises(m.RecordingError, match=r"layer 1 .*that row alone"):
        m.MLP([2, 4, 1], f)


@pytest.mark.parametrize("f", [lambda xp, z: None, lambda xp, z: xp.sum(z, axis=1)])
def test_an_output_must_be_a_batch(f):
    with pytest.raises(ValueError, match=r"layer 1 .*shape \(rows, features\)"):
        m.MLP([2, 4, 1], f)


def test_a_first_layer_may_change_the_width():
    doubled = m.Activation(lambda xp, z: xp.concat([z, -z], axis=1))
    net = m.Sequential([doubled, m.Linear(8, 1)])
    assert_matches(net(X), np.hstack([X, -X]) @ net.state_dict()["1.weight"].T)
    assert net.n_in == 4


def test_a_subclass_of_linear_with_its_own_constructor():
    class Square(m.Linear):
        def __init__(self, n):
            super().__init__(n, n)

    net = m.Sequential([Square(4)], init="orthogonal")
    assert_matches(np.linalg.norm(net(X), axis=1), np.linalg.norm(X, axis=1))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"statistics": ("mean",)}, "its init does not give them"),
        ({"forward_training": lambda self, xp, w, h, key: h}, r"must return \(output"),
        ({"forward_training": lambda self, xp, w, h, key: (h, {})}, "the width that forward does"),
        ({"init": lambda self, rng: {"cube": np.ones((2, 2, 2))}}, "number, vector or matrix"),
    ],
)
def test_a_faulty_layer_gets_a_clear_error(members, message):
    with pytest.raises(ValueError, match=message):
        m.Sequential([type("Faulty", (Gated,), members)()])


def test_networks_of_one_form_share_their_record_and_nothing_else(tmp_path):
    first, second = (m.MLP([4, 8, 2], norm="layer", seed=seed) for seed in (0, 1))
    before = first(X)
    first.save(tmp_path / "net")
    assert first._architecture() is second._architecture()
    assert first._architecture() is m.load(tmp_path / "net")._architecture()
    second.step(X, X[:, :2])
    assert_matches(second(X), second.eager(X))
    np.testing.assert_array_equal(first(X), before)


def test_networks_that_differ_in_any_setting_have_records_of_their_own():
    linear, relu = m.Linear(4, 4), m.Activation("relu")
    stacks = [
        [linear, relu],
        [linear, m.Activation("tanh")],
        [m.Linear(4, 4, bias=False), relu],
        [m.Residual([linear, relu])],
        [m.Residual([linear]), relu],
        [linear, m.LayerNorm(4)],
        [linear, m.LayerNorm(4, 0.1)],
        [linear, m.Dropout(0.1)],
        [linear, m.Dropout(0.2)],
    ]
    networks = [m.Sequential(stack, dtype=d) for stack in stacks for d in ("float32", "float64")]
    networks += [m.Sequential([relu], n_in=width) for width in (3, 4)]
    assert len({net._architecture() for net in networks}) == len(networks)


def test_networks_of_one_form_keep_the_programs_of_each_precision(monkeypatch):
    networks = [m.MLP([4, 8, 2], precision=each, device="cpu") for each in ("full", "bf16")]
    outputs = [net(X) for net in networks]
    monkeypatch.setattr("mlpcore.native.Program", None)
    for net, expected in zip(networks, outputs, strict=True):
        net.load_state_dict(net.state_dict())
        np.testing.assert_array_equal(net(X), expected)
