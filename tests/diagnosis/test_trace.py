"""The numbers in the table, against NumPy and finite differences."""

import pickle

import numpy as np
import pytest

import mlpcore
from mlpcore import MLP, Activation, Linear, Residual, Sequential, diagnose
from mlpcore.layers import Expression

X = np.random.default_rng(0).standard_normal((100, 4))


def rms(values):
    return np.sqrt(np.mean(values**2))


def test_signals_are_those_of_a_training_step():
    net = MLP([4, 8, 8, 2], "gelu", "batch", output_activation="softmax", dtype="float64", seed=0)
    expected = [rms(output) for output in net.activations(3 + X, training=True)]
    assert [layer.signal for layer in diagnose(net, 3 + X).layers] == pytest.approx(expected)


class OwnDropout(mlpcore.Layer):
    def forward(self, xp, weights, h):
        return h

    def forward_training(self, xp, weights, h, key):
        return mlpcore.formulas.dropout(xp, h, 0.75, key), {}


@pytest.mark.parametrize(
    "layer",
    [mlpcore.Dropout(0.75), Expression("imported", 4, [["dropout", 0, 0.75]], {}), OwnDropout()],
    ids=["built in", "imported", "own"],
)
def test_dropout_is_off_in_any_kind_of_layer(layer):
    (reading,) = diagnose(Sequential([layer], dtype="float64"), X).layers
    assert reading.signal == pytest.approx(rms(X))


def test_gradients_agree_with_finite_differences_through_a_residual():
    layers = [Activation("identity"), Residual([Linear(4, 4), Activation("tanh")]), Linear(4, 1)]
    net = Sequential(layers, dtype="float64", compile=False, seed=0)
    slopes = np.hstack([(net(X + step) - net(X - step)) / 2e-6 for step in 1e-6 * np.eye(4)])
    report = diagnose(net, X)
    assert [layer.position for layer in report.layers] == ["0", "1.0", "1.1", "1", "2"]
    assert report.layers[0].gradient == pytest.approx(rms(slopes) * 2)
    assert report.layers[3].gradient == pytest.approx(np.linalg.norm(net.state_dict()["2.weight"]))
    assert report.layers[4].gradient == pytest.approx(1)


def test_shares_of_dead_and_saturated_units():
    (relu,) = diagnose(Sequential([Activation("relu")]), X - [0, 9, 0, -9]).layers
    assert (relu.dead, relu.saturated) == (0.25, None)
    (tanh,) = diagnose(Sequential([Activation("tanh")]), 2 * X).layers
    assert tanh.dead is None
    assert tanh.saturated == pytest.approx(np.mean(np.tanh(2 * X) ** 2 > 0.9), abs=0.003)


def test_nothing_changes():
    net, x = MLP([4, 8, 2], norm="batch", dropout=0.5, compile=False, seed=0), X.copy()
    net.step(x, x[:, :2])
    twin = pickle.loads(pickle.dumps(net))
    assert diagnose(net, x) == diagnose(net, x)
    assert np.array_equal(x, X)
    assert net.step(x, x[:, :2]) == twin.step(x, x[:, :2])
    np.testing.assert_equal(net.state_dict(), twin.state_dict())


def test_any_array_library_and_leading_axes(place):
    net = MLP([4, 8, 2], seed=0)
    assert diagnose(net, place.put(X.reshape(10, 10, 4))) == diagnose(net, X)


def test_bad_arguments_are_named():
    net = MLP([4, 2], seed=0)
    with pytest.raises(ValueError, match="takes 4 features"):
        diagnose(net, X[:, :3])
    with pytest.raises(ValueError, match="at least 2 examples"):
        diagnose(net, X[0])
    with pytest.raises(TypeError, match="not Group"):
        diagnose(mlpcore.Group(net=net), X)
