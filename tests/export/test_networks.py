"""Exported networks, run by ONNX Runtime. MLPCORE_FUZZ multiplies the generated ones."""

import os

import numpy as np
import pytest
from onnx_kit import exported, onnx, operators
from textbook import ACTIVATIONS, assert_matches, forward, generated

import mlpcore as m
from mlpcore.export import lowering

SEEDS = range(30 * int(os.environ.get("MLPCORE_FUZZ", "1")))
X = np.random.default_rng(0).standard_normal((9, 4), np.float32)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_networks_match_float64(seed, tmp_path):
    layers, net, draw = generated(seed)
    run = exported(net, tmp_path, literal=seed % 6 == 4)
    for x in (draw(0), draw(1), draw(37)):
        assert run(x).dtype == net.dtype
        assert_matches(run(x), forward(layers, net.state_dict(), x))
    x[5, -1] = np.nan
    np.testing.assert_array_equal(np.isnan(run(x)).T, [np.arange(37) == 5] * net.n_out)


@pytest.mark.parametrize("literal", [False, True])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_at_the_extremes(name, dtype, literal, tmp_path):
    info = np.finfo(dtype)
    sizes = np.array([0, info.tiny, 1e-10, 0.1, 1, 5, 17, 30, 100, 1e4, 1e30, info.max / 2], dtype)
    z = np.concatenate([sizes, -sizes, [np.nan], [np.inf, -np.inf] * literal], dtype=dtype)
    x = np.stack([z, np.ones_like(z)], axis=1)
    net = m.Sequential([m.Activation(name)], n_in=2, dtype=dtype)
    found, expected = exported(net, tmp_path, literal)(x), net.eager(x)
    rows = z != np.inf if name == "log_softmax" else slice(None)  # −∞ is as good as NaN there
    # The runtime's sigmoid is off by up to ε, and silu multiplies that by z.
    np.testing.assert_allclose(found[rows], expected[rows], 8 * info.eps, 32 * info.eps)


@pytest.mark.parametrize("norm", [m.LayerNorm, m.RMSNorm, m.BatchNorm])
@pytest.mark.parametrize(("literal", "largest"), [(False, 1e18), (True, 1e37)])
def test_norms_at_the_extremes(norm, literal, largest, tmp_path):
    layers = [norm(4, 1e-5)]
    net = m.Sequential(layers)
    run = exported(net, tmp_path, literal)
    for x in (X * 0, X * 1e-30, X * largest, *[X + 1e6] * literal):
        assert_matches(run(x), forward(layers, net.state_dict(), x))


def test_a_plain_network_is_the_usual_operators_with_its_own_weights(tmp_path):
    net = m.MLP([4, 8, 8, 3], ["relu", "gelu"], "batch", dropout=0.5, output_activation="softmax")
    net.to_onnx(tmp_path / "model.onnx")
    block = ["Gemm", "BatchNormalization"]
    assert operators(tmp_path) == [*block, "Relu", *block, "Gelu", "Gemm", "Softmax"]
    tensors = onnx.load(tmp_path / "model.onnx").graph.initializer
    state = {key: w for key, w in net.state_dict().items() if w.ndim}
    assert {tensor.name for tensor in tensors} == state.keys()
    for tensor in tensors:
        np.testing.assert_array_equal(onnx.numpy_helper.to_array(tensor), state[tensor.name])


@pytest.mark.parametrize("norm", [None, "batch", "layer", "rms"])
def test_an_mlp_comes_back_through_from_onnx(norm, tmp_path):
    names = [name for name in ACTIVATIONS if name != "identity"]
    net = m.MLP([4, *[6] * len(names), 3], names, norm, seed=0)
    net.to_onnx(tmp_path / "model.onnx")
    back = m.from_onnx(tmp_path / "model.onnx")
    assert repr(back).splitlines()[1:] == repr(net).splitlines()[1:]
    for key, weight in net.state_dict().items():
        if weight.ndim:  # ONNX has no place for BatchNorm's counter
            np.testing.assert_array_equal(back.state_dict()[key], weight)
    assert_matches(back.eager(X), net.eager(X))


@pytest.mark.parametrize("norm", [None, "layer", "rms"])
def test_spelled_out_formulas_come_back_too(norm, dtype, tmp_path):
    names = [name for name in ACTIVATIONS if name != "identity"]
    net, rng = m.MLP([4, *[7] * len(names), 3], names, norm, dtype=dtype), np.random.default_rng(0)
    net.load_state_dict({k: rng.normal(size=w.shape) for k, w in net.state_dict().items()})
    net.to_onnx(tmp_path / "model.onnx", literal=True)
    back = m.from_onnx(tmp_path / "model.onnx")
    assert repr(back).splitlines()[1:] == repr(net).splitlines()[1:]
    for key, weight in net.state_dict().items():
        assert_matches(back.state_dict()[key], weight)
    assert_matches(back.eager(X), net.eager(X))


def test_a_trained_network_is_exported_as_it_is_called(tmp_path):
    net = m.MLP([4, 8, 1], norm="batch", dropout=0.5, seed=0, compile=False)
    net.fit(X + 3, X[:, :1], epochs=3)
    assert_matches(exported(net, tmp_path)(X), net(X))


class Gated(m.Layer):
    n_in = 4

    def init(self, rng):
        return {"direction": rng.normal(size=(5, 4)), "gate": rng.normal(size=(4, 5)), "gain": 2.0}

    def forward(self, xp, weights, h):
        direction = weights["direction"]
        unit = direction / xp.sqrt(xp.sum(direction**2, axis=1, keepdims=True))
        gate = m.formulas.leaky_relu(xp, h @ weights["gate"], 0.2)
        return m.formulas.elu(xp, h @ (weights["gain"] * unit).T, 0.5) * gate


def test_own_layers_get_the_operators_too_and_work_on_weights_is_folded(tmp_path):
    net = m.Sequential([Gated()], seed=0)
    expected = Gated().forward(np, {key[2:]: w for key, w in net.state_dict().items()}, X)
    assert_matches(exported(net, tmp_path)(X), expected)
    assert sorted(operators(tmp_path)) == ["Elu", "Gemm", "Gemm", "LeakyRelu", "Mul"]


@pytest.mark.parametrize(
    "f",
    [
        lambda xp, z: xp.maximum(z, 0.5),
        lambda xp, z: xp.where(z > 0, 2 * z, 0.1 * z),
        lambda xp, z: xp.where(z > 0, z, 0.1 * z[:, ::-1]),
        lambda xp, z: xp.maximum(z[:, :1], 0 * z),
        lambda xp, z: m.formulas.layer_norm(xp, z, z, z),
        lambda xp, z: m.formulas.layer_norm(xp, z, 2.0, 0.5),
        lambda xp, z: m.formulas.softmax(xp, z[:, :1]),
        lambda xp, z: z + z @ np.eye(4, k=1, dtype="f"),
        lambda xp, z: z @ np.ones((4, 1), "f") + np.arange(4, dtype="f"),
    ],
)
def test_what_only_resembles_an_operator_is_not_taken_for_it(f, tmp_path):
    net = m.Sequential([m.Activation(f)], n_in=4)
    assert_matches(exported(net, tmp_path)(X), f(np, X))


def test_an_unknown_id_gives_nan(tmp_path):
    net = m.Sequential([m.Embedding(3, 2)], n_in=1, seed=0)
    found = exported(net, tmp_path)(np.float32([[2, 3, -1, 0.5, np.nan, 1e30]]).T)
    np.testing.assert_array_equal(found[0], net.state_dict()["0.weight"][2])
    assert np.isnan(found[1:]).all()


@pytest.mark.parametrize("count", [1, 3])
def test_an_ensemble_gives_its_mean(count, dtype, tmp_path):
    layers = [m.Linear(4, 6), m.BatchNorm(6), m.Activation("tanh"), m.Linear(6, 2)]
    members = [m.Sequential(layers, dtype=dtype, seed=seed) for seed in range(count)]
    members[-1].load_state_dict({"1.running_mean": np.ones(6)}, strict=False)
    run = exported(m.Ensemble(members), tmp_path)
    for x in (X.astype(dtype), X[:0].astype(dtype)):
        assert_matches(run(x), np.mean([forward(layers, n.state_dict(), x) for n in members], 0))


def test_an_operation_with_no_onnx_form_is_refused_by_name_and_place(tmp_path, monkeypatch):
    monkeypatch.delitem(lowering.RULES, "tanh")
    with pytest.raises(ValueError, match=r"'tanh' in layer 3\.tanh"):
        m.MLP([4, 2, 2, 1], ["relu", "tanh"]).to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_network_of_unknown_width_is_refused(tmp_path):
    with pytest.raises(ValueError, match="give Sequential n_in="):
        m.Sequential([m.Activation("relu")]).to_onnx(tmp_path / "model.onnx")


@pytest.mark.parametrize("norm", [m.LayerNorm, m.BatchNorm])
@pytest.mark.parametrize("offset", [1e2, 1e4, 1e6])
def test_the_digits_that_a_far_mean_costs_are_as_the_manual_says(norm, offset, tmp_path):
    layers = [norm(64)]
    net = m.Sequential(layers)
    if norm is m.BatchNorm:
        net.load_state_dict({"0.running_mean": np.full(64, offset)}, strict=False)
    x = (np.random.default_rng(0).standard_normal((50, 64)) + offset).astype("float32")
    expected = forward(layers, net.state_dict(), x)
    np.testing.assert_allclose(exported(net, tmp_path)(x), expected, 0, 2e-7 * offset)
    assert_matches(exported(net, tmp_path, literal=True)(x), expected)
