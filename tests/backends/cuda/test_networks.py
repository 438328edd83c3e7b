"""Whole networks through generated kernels, against the interpreter on the CPU."""

import numpy as np
import pytest
from gpu_support import stand_in

import mlpcore
from mlpcore import MLP, Activation, Adam, Linear, Sequential
from mlpcore.backends.cuda import fitting, scale, toolchain

WIDTHS = [1, 2, 7, 16, 33, 64, 100, 129, 150]
ACTIVATIONS = ["relu", "tanh", "gelu", "silu", "softplus", "sin", "elu", "softmax"]


def pair(make):
    return make(device="cuda", compile=True, seed=0), make(device="cpu", compile=False, seed=0)


def generated(seed, dtype):
    """A network with ragged edges, and data for it."""
    rng = np.random.default_rng(seed)
    widths = [int(rng.choice(WIDTHS)), *map(int, rng.choice(WIDTHS[2:], 1 + seed % 2)), 1 + seed]
    activation, norm = ACTIVATIONS[seed % 8], [None, "layer", "batch", "rms"][seed // 2 % 4]
    options = {"dropout": 0.25 * (seed % 3 == 1), "dtype": dtype}
    x = rng.standard_normal((rng.integers(37, 50), widths[0]))
    y = rng.integers(0, widths[-1], len(x)) if seed % 2 else rng.random((len(x), widths[-1]))
    return pair(lambda **where: MLP(widths, activation, norm, **options, **where)), x, y


def assert_same_state(ours, theirs, tolerance):
    for key, expected in theirs.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[key], expected, 0, tolerance, err_msg=key)


@pytest.mark.parametrize("seed", range(8))
def test_inference(card, tuned_for, seed):
    (ours, theirs), x, _ = generated(seed, "float32")
    for rows in (x[:1], x, np.tile(x, (4, 1))):
        if len(rows) > len(x):
            tuned_for([scale.MEDIUM, scale.LONG][seed // 2 % 2])
        np.testing.assert_allclose(ours(rows), theirs(rows), 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("seed", range(8))
def test_training(card, seed):
    dtype, tolerance = ("float64", 1e-9) if seed % 3 == 2 else ("float32", 2e-5)
    (ours, theirs), x, y = generated(seed, dtype)
    # Adam magnifies the rounding in a gradient that should be zero, unless its ε is large.
    optimizer = Adam(0.01, eps=0.01) if seed % 4 < 2 else mlpcore.SGD(0.02, momentum=0.9, clip=1)
    loss = "cross_entropy" if seed % 2 else "mse"
    ours_loss, their_loss = (
        net.fit(x, y, loss=loss, optimizer=optimizer, epochs=1, batch_size=17, progress=False).loss
        for net in (ours, theirs)
    )
    np.testing.assert_allclose(ours_loss, their_loss, 10 * tolerance)
    assert_same_state(ours, theirs, tolerance)


@pytest.mark.parametrize("norm", [None, "batch"])
def test_training_on_a_long_batch(card, tuned_for, norm):
    tuned_for(4096)
    ours, theirs = pair(lambda **where: MLP([5, 140 if norm else 40, 3], "tanh", norm, **where))
    x = np.random.default_rng(0).standard_normal((150, 5))
    for net in (ours, theirs):
        net.step(x, np.arange(150) % 3, loss="cross_entropy", optimizer=mlpcore.SGD(0.5))
    assert_same_state(ours, theirs, 1e-5)


@pytest.mark.parametrize(
    ("norm", "precision"), [("batch", "full"), ("layer", "full"), (None, "bf16")]
)
def test_training_with_wide_sums_in_segments(card, norm, precision):
    def make(device, **where):
        lowered = precision if device == "cuda" else "full"
        return MLP([270, 70, 333, 1], "tanh", norm, device=device, precision=lowered, **where)

    ours, theirs = pair(make)
    x = np.random.default_rng(0).standard_normal((35, 270))
    for net in (ours, theirs):
        net.step(x, x[:, :1], loss="mse", optimizer=mlpcore.SGD(0.1))
    assert_same_state(ours, theirs, 1e-5 if precision == "full" else 2e-3)


def test_embeddings_residuals_and_muon(card):
    layers = [
        mlpcore.Embedding(11, 4, columns=[1]),
        Linear(6, 20),
        mlpcore.Residual([Linear(20, 20), Activation("tanh")]),
        Linear(20, 2),
    ]
    ours, theirs = pair(lambda **where: Sequential(layers, n_in=3, **where))
    x = np.random.default_rng(0).integers(0, 11, (23, 3))
    for net in (ours, theirs):
        net.step(x, x[:, :2] / 10, loss="mse", optimizer=mlpcore.Muon(0.01))
    assert_same_state(ours, theirs, 1e-4)


def test_jacobian_gradients_and_blend(card):
    ours, theirs = pair(lambda **where: MLP([3, 18, 2], "tanh", "layer", **where))
    x = np.random.default_rng(0).standard_normal((21, 3))
    np.testing.assert_allclose(ours.jacobian(x), theirs.jacobian(x), 1e-4, 1e-5)
    found, expected = (net.gradients(x, x[:, :2], loss="mse") for net in (ours, theirs))
    for key in expected:
        np.testing.assert_allclose(found[key], expected[key], 1e-4, 1e-5)
    other = MLP([3, 18, 2], "tanh", "layer", seed=1, device="cpu")
    for net in (ours, theirs, ours, theirs):
        net.blend(other, 0.25)
    assert_same_state(ours, theirs, 1e-6)


def test_a_diverging_run_keeps_finite_weights_and_can_go_on(card):
    net = MLP([2, 5, 1], device="cuda", compile=True, seed=0)
    x = np.random.default_rng(0).standard_normal((12, 2))
    options = {"loss": "mse", "epochs": 1, "batch_size": 2, "progress": False}
    with pytest.raises(mlpcore.DivergenceError):
        net.fit(x, x[:, :1], optimizer=mlpcore.SGD(1e25), **options)
    assert all(np.isfinite(value).all() for value in net.state_dict().values())
    net.load_state_dict(MLP([2, 5, 1], seed=0, device="cpu").state_dict())
    assert np.isfinite(net.fit(x, x[:, :1], optimizer=mlpcore.SGD(0.01), **options).loss[0])


@pytest.mark.parametrize(
    ("precision", "least", "most"), [("full", 0, 2e-6), ("tf32", 2e-5, 3e-3), ("bf16", 5e-4, 3e-2)]
)
def test_each_precision_has_its_own_accuracy(card, precision, least, most):
    net = MLP([200, 30], device="cuda", compile=True, precision=precision, seed=0)
    x, weights = np.random.default_rng(0).standard_normal((40, 200), np.float32), net.state_dict()
    exact = x.astype(float) @ weights["0.weight"].T + weights["0.bias"]
    assert least <= np.abs(net(x) - exact).max() / np.abs(exact).max() <= most


def test_float64_is_exact_at_any_precision(card):
    options = {"dtype": "float64", "precision": "bf16"}
    ours, theirs = pair(lambda **where: MLP([20, 30, 2], **options, **where))
    x = np.random.default_rng(0).standard_normal((5, 20))
    np.testing.assert_allclose(ours(x), theirs(x), 0, 1e-13)


@pytest.mark.parametrize(
    ("activation", "norm", "widths"),
    [("relu", "layer", [130, 100, 3]), ("tanh", None, [130, 100, 20, 20, 20, 5])],
)
def test_narrow_layers_after_a_wide_input_see_whole_rows(card, tuned_for, activation, norm, widths):
    tuned_for(scale.LONG)
    ours, theirs = pair(lambda **where: MLP(widths, activation, norm, **where))
    x = np.random.default_rng(0).standard_normal((9, widths[0]))
    np.testing.assert_allclose(ours(x), theirs(x), 1e-4, 1e-5)


def test_a_deep_network_stays_within_the_parameters_of_a_launch(machine, monkeypatch):
    sizes = []

    def measured(request):
        binary = stand_in.pretend_binary(request)
        sizes.append(sum(binary.parameter_bytes))
        return binary

    monkeypatch.setattr(toolchain, "binary", measured)
    monkeypatch.setattr(stand_in.Function, "_run", lambda *launch: None)
    net, x = MLP([64] * 25, "relu", "layer", device="cuda"), np.zeros((4, 64))
    net.step(x, x, optimizer=Adam())
    assert max(sizes) <= 4096


def test_a_short_batchs_batch_norm_adds_three_launches(machine, monkeypatch):
    monkeypatch.setattr(stand_in.Function, "_run", lambda *launch: None)

    def launches(layers, norm):
        net, x = MLP([200] * (layers + 2), "relu", norm, device="cuda"), np.zeros((40, 200))
        machine.log.clear()
        net.step(x, x, optimizer=Adam())
        return machine.count("kernel")

    each = {norm: launches(3, norm) - launches(2, norm) for norm in (None, "batch")}
    assert each == {None: 2, "batch": 5}


def test_launches_that_are_cut_up_train_alike(machine, monkeypatch):
    monkeypatch.setattr(fitting, "MOST_MATRICES", 6)
    ours, theirs = pair(lambda **where: MLP([3, 40, 40, 2], "tanh", "layer", **where))
    x = np.random.default_rng(0).standard_normal((10, 3))
    for net in (ours, theirs):
        net.fit(x, x[:, :2], optimizer=Adam(0.01, eps=0.01), epochs=1, batch_size=5)
    assert_same_state(ours, theirs, 1e-5)
