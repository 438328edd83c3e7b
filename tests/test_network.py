import copy
import pickle

import numpy as np
import pytest
from textbook import assert_matches

import mlpcore as m

X = np.random.default_rng(0).standard_normal((6, 4), np.float32)


def test_the_public_names():
    designed = """MLP Sequential Linear BatchNorm LayerNorm RMSNorm Activation Dropout Residual
    Embedding Layer formulas load SGD Adam AdamW Muon LBFGS History Group derivative
    stop_gradient"""
    assert set(designed.split()) <= set(m.__all__)
    assert [name for name in m.__all__ if not hasattr(m, name)] == []


@pytest.mark.parametrize("norm", [None, "batch", "layer", "rms"])
def test_weights_travel_to_and_from_pytorch(norm, compile):
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)
    kinds = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm, "rms": nn.RMSNorm}
    hidden = [*([kinds[norm](9)] if norm else []), nn.SiLU(), nn.Dropout(0.1)]
    peer = nn.Sequential(nn.Linear(4, 9), *hidden, nn.Linear(9, 2), nn.Sigmoid())
    peer(3 * torch.randn(50, 4) + 1)  # moves the running statistics
    net = m.MLP([4, 9, 2], "silu", norm, dropout=0.1, output_activation="sigmoid", compile=compile)
    net.load_state_dict(peer.state_dict())
    assert_matches(net(X), peer.eval()(torch.from_numpy(X)).detach().numpy())
    assert list(net.state_dict()) == list(peer.state_dict())
    for key, value in peer.state_dict().items():
        np.testing.assert_array_equal(net.state_dict()[key], value.numpy(), strict=True)


def test_weights_change_only_through_methods(compile):
    net = m.MLP([4, 1], compile=compile)
    net(X)
    weight = np.ones((1, 4), np.float32)
    net.load_state_dict({"0.weight": weight}, strict=False)
    weight[:] = 5
    with pytest.raises(ValueError, match="read-only"):
        net.state_dict()["0.weight"][:] = 7
    assert_matches(net(X), X.sum(1, keepdims=True))


def test_a_failed_load_names_each_problem_and_changes_nothing():
    net = m.MLP([4, 3, 2])
    before = net(X)
    state = {"0.weight": np.ones((4, 3)), "0.bias": np.ones(3), "2.weight": np.ones((2, 3)), "z": 1}
    with pytest.raises(ValueError, match=r"'2.bias' is missing.*'z' is not.*its transpose"):
        net.load_state_dict(state)
    np.testing.assert_array_equal(net(X), before)


def test_one_seed_gives_the_same_weights_in_either_dtype():
    def weight(seed, dtype="float32"):
        return m.MLP([4, 4, 4], seed=seed, dtype=dtype).state_dict()["0.weight"].astype("f")

    np.testing.assert_array_equal(weight(1), weight(1, np.float64))
    assert not np.array_equal(weight(1), weight(2))
    assert not np.array_equal(weight(None), weight(None))


@pytest.mark.parametrize(
    ("activation", "deviation"),
    [("relu", 0.0447), ("gelu", 0.0447), ("selu", 0.0316), ("tanh", 0.0365), ("sin", 0.0173)],
)
def test_auto_initialization_looks_past_the_norm_to_the_activation(activation, deviation):
    state = m.MLP([1000, 500, 100], activation, "layer", seed=0).state_dict()
    assert state["0.weight"].std() == pytest.approx(deviation, rel=0.01)
    assert np.abs(state["3.weight"]).max() == pytest.approx(0.1, rel=0.001)


def test_activations_are_each_layers_output_and_change_nothing():
    net = m.MLP([4, 50, 2], norm="batch", dropout=0.5, seed=0)
    before = net(X)
    _, normed, active, dropped, _ = net.activations(X, training=True)
    np.testing.assert_allclose(normed.mean(0), 0, atol=1e-6)
    np.testing.assert_array_equal(active, normed.clip(0))
    assert set((dropped[active > 0] / active[active > 0]).tolist()) == {0, 2}
    assert_matches(net.activations(X)[-1], before)
    np.testing.assert_array_equal(net(X), before)


def test_a_result_never_shares_memory_with_the_input(compile):
    net = m.Sequential([m.Dropout(), m.Activation("identity")], compile=compile)
    for y in (net(X), net(X), net.eager(X), *net.activations(X)):
        assert np.array_equal(y, X) and not np.shares_memory(y, X)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, m.MLP.copy, lambda n: pickle.loads(pickle.dumps(n))]
)
@pytest.mark.parametrize("open_width", [False, True])
def test_duplicates_stand_alone_even_with_a_lambda(duplicate, open_width, compile):
    first = m.Dropout() if open_width else m.Linear(4, 3)
    net = m.Sequential([first, m.Activation(lambda xp, z: z * xp.tanh(z))], compile=compile)
    before, twin = net(X), duplicate(net)
    net.load_state_dict({key: 0 * w for key, w in net.state_dict().items()})
    np.testing.assert_array_equal(twin(X), before)


def test_a_pickle_opens_in_another_process(run_python, tmp_path):
    net = m.MLP([2, 5, 1], lambda xp, z: z * z, "batch")
    (tmp_path / "net").write_bytes(pickle.dumps(net))
    printed = run_python("import pickle; print(pickle.load(open('net', 'rb'))([1, 2]).item())")
    assert float(printed) == net([1, 2]).item()


def test_repr_lists_the_layers():
    assert [line.split() for line in repr(m.MLP([4, 3, 2], device="cpu")).splitlines()] == [
        ["MLP:", "23", "parameters,", "float32,", "on", "cpu"],
        ["0", "Linear", "4", "->", "3", "15"],
        ["1", "relu", "3", "->", "3"],
        ["2", "Linear", "3", "->", "2", "8"],
    ]


@pytest.mark.parametrize("wrong", [2, -1, 0.5])
def test_an_unknown_id_is_refused(wrong, compile):
    net = m.Sequential([m.Embedding(2, 3, [1]), m.Linear(4, 1)], compile=compile)
    net(np.zeros((1, 2), np.float32))
    with pytest.raises(ValueError, match=r"row 1, column 1.*ids from 0 to 1"):
        net(np.array([[9, 1], [9, wrong]], np.float32))


def nested(depth):
    return [m.Residual(nested(depth - 1))] if depth else [m.Linear(1, 1)]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: m.MLP([2, 2, 2], "rleu"), ValueError, "Did you mean 'relu'"),
        (lambda: m.MLP([2, 2], "GELU"), ValueError, "Did you mean 'gelu'"),
        (lambda: m.MLP([2, 2], norm="layernorm"), ValueError, "Did you mean 'layer'"),
        (lambda: m.MLP([2, 2], init="he_norm"), ValueError, "Did you mean 'he_normal'"),
        (lambda: m.MLP([2, 2], dtype="float16"), ValueError, "float32, float64"),
        (lambda: m.MLP([2, 2], device="gpu"), ValueError, "cuda"),
        (lambda: m.MLP([2, 2], device="cuda:999"), m.DeviceError, r".+; .+"),
        (lambda: m.MLP([2]), ValueError, "widths must list"),
        (lambda: m.MLP([2, 0]), ValueError, "each width must be from 1"),
        (lambda: m.MLP([2, 2.5]), TypeError, "whole number"),
        (lambda: m.MLP([2, 2, 2], ["relu", "tanh"]), ValueError, "2 activations.*1 hidden"),
        (lambda: m.MLP([2, 2], dropout=1), ValueError, "below 1"),
        (lambda: m.MLP([2, 2], seed=-1), ValueError, "seed"),
        (lambda: m.MLP([10**6, 10**6]), ValueError, "weights at most"),
        (lambda: m.MLP([2, 2], init=lambda *_: np.ones(2)), ValueError, r"not \(n_out, n_in\)"),
        (lambda: m.MLP([2, 2], init=lambda *_: np.full((2, 2), np.nan)), ValueError, "finite"),
        (lambda: m.Activation(np.tanh), TypeError, r"f\(xp, z\)"),
        (lambda: m.Activation(lambda z: z), TypeError, r"f\(xp, z\)"),
        (lambda: m.Sequential([]), TypeError, "at least one layer"),
        (lambda: m.Sequential(["relu"]), TypeError, r"Activation\(\.\.\.\)"),
        (lambda: m.Sequential([m.Linear(2, 3), m.LayerNorm(4)]), ValueError, "4 features.*given 3"),
        (lambda: m.Sequential([m.Residual([m.Linear(2, 3)])]), ValueError, "give back the 2"),
        (lambda: m.Sequential([m.Dropout()]).n_in, ValueError, "n_in="),
        (lambda: m.Sequential([m.Embedding(2, 1)], n_in=5000), ValueError, "columns of ids"),
        (lambda: m.Sequential(nested(40)), ValueError, "nested"),
    ],
)
def test_bad_settings_get_a_clear_error(build, error, message):
    with pytest.raises(error, match=message):
        build()
