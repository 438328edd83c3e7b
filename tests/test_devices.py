"""Where networks run: on the stand-in for CuPy, and on a real card if there is one."""

import pickle

import numpy as np
import pytest
from gpu_support import stand_in
from gpu_support.fixtures import card, machine  # noqa: F401

import mlpcore
from mlpcore import MLP, inference
from mlpcore.backends import dispatch
from mlpcore.backends.cuda import toolchain
from mlpcore.placement import GPU_CALL_WORK, GPU_STEP_WORK

# ruff: noqa: F811

X = np.random.default_rng(0).standard_normal((50, 4), np.float32)
LABELS = np.arange(50) % 3
FIT = {"loss": "cross_entropy", "epochs": 2, "batch_size": 16, "progress": False}


def assert_same_weights(net, other):
    for key, expected in other.state_dict().items():
        np.testing.assert_allclose(net.state_dict()[key], expected, 1e-4, 1e-5, err_msg=key)


@pytest.mark.parametrize("data_on_card", [False, True])
def test_one_seed_trains_alike_on_a_card_and_the_cpu(card, data_on_card):
    ours, theirs = (
        MLP([4, 9, 3], "gelu", "batch", dropout=0.2, device=d, seed=0) for d in ("cuda", "cpu")
    )
    options = FIT | {"optimizer": mlpcore.SGD(0.1, momentum=0.9), "validation": 0.2}
    put = card.put if data_on_card else np.asarray
    ours.fit(put(X), put(LABELS), sample_weight=put(1 + LABELS), **options)
    theirs.fit(X, LABELS, sample_weight=1 + LABELS, **options)
    for net, data in ((ours, (put(X), put(LABELS))), (theirs, (X, LABELS))):
        net.step(*data, loss="cross_entropy", optimizer=options["optimizer"])
    assert_same_weights(ours, theirs)


@pytest.mark.parametrize("call", ["__call__", "eager", "jacobian"])
@pytest.mark.parametrize("device", ["cpu", "cuda", "auto"])
def test_results_come_back_where_the_input_was(card, device, call):
    run = getattr(MLP([4, 9, 3], "tanh", device=device, seed=0), call)
    x = X[:6].reshape(2, 3, 4)
    on_host, on_card = run(x), run(card.put(x))
    assert isinstance(on_host, np.ndarray) and dispatch.card_of(on_card) == "cuda:0"
    np.testing.assert_allclose(dispatch.to_host(on_card), on_host, 1e-4, 1e-5)


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_calls_on_the_card_follow_the_weights_and_check_each_input(card, device):
    net, x = MLP([4, 3], device=device, seed=0), card.put(X)
    for _ in range(2):
        for given in (x, x, x[:0], x[0], card.put(X.astype(float)), X):
            expected = net.eager(dispatch.to_host(given))
            found = dispatch.to_host(net(given))
            np.testing.assert_allclose(found, expected, 1e-4, 1e-5, strict=True)
        net(x)
        with pytest.raises(ValueError, match="4 features"):
            net(x[:, :3])
        net.step(X, LABELS, loss="cross_entropy", optimizer=mlpcore.SGD(1.0))


def test_calls_that_alternate_libraries_keep_both_shortcuts(card, monkeypatch):
    net, inputs = MLP([4, 3], device="cuda", seed=0), (card.put(X), X)
    expected = [dispatch.to_host(net(x)) for x in inputs]
    monkeypatch.delattr(mlpcore.inference, "forward")
    np.testing.assert_array_equal([dispatch.to_host(net(x)) for x in inputs * 2], expected * 2)


def test_a_network_moves_and_pickles(card):
    net, twin = (MLP([4, 9, 3], device="cpu", seed=0) for _ in range(2))
    for device in ("cuda:0", "cpu", "cuda:0"):
        net = pickle.loads(pickle.dumps(net.to(device)))
        assert net.device == device
        for each in (net, twin):
            each.step(X, LABELS, loss="cross_entropy", optimizer=mlpcore.SGD(0.1, momentum=0.9))
    assert_same_weights(net, twin)


def test_the_second_card_works_while_the_first_is_current(machine, compile):
    if compile:
        pytest.importorskip("triton")
    net, twin = (MLP([4, 3], device=d, compile=compile, seed=0) for d in ("cuda:1", "cpu"))
    for each in (net, twin):
        each.fit(X, LABELS, optimizer=mlpcore.SGD(0.1), **FIT | {"epochs": 1})
    for x in (dispatch.card(1).put(X), dispatch.card(0).put(X)):
        y = net(x)
        assert (y.device.id, machine.current) == (x.device.id, 0)
        np.testing.assert_allclose(y.get(), twin(X), 1e-4, 1e-5)


def test_data_on_the_second_card_is_checked_there(machine):
    def trained(put):
        net, x, labels = MLP([4, 3], seed=0), put(X), put(LABELS)
        sgd, weights = mlpcore.SGD(0.1), put(1 + LABELS)
        net.fit(x, labels, sample_weight=weights, validation=0.2, optimizer=sgd, **FIT)
        net.step(put(X.astype(np.float16)), labels, loss="cross_entropy", optimizer=sgd)
        net.step({"x": x}, objective=lambda xp, f, data: xp.mean(f(data["x"])), optimizer=sgd)
        return net

    assert_same_weights(trained(dispatch.card(1).put), trained(np.asarray))


def test_auto_starts_cuda_only_for_large_jobs(machine, monkeypatch):
    assert (GPU_CALL_WORK, GPU_STEP_WORK) == (2**34, 2**31), "docs/gpu.md states these"
    monkeypatch.setattr(inference, "GPU_CALL_WORK", 20 * 4 * 3)
    net = MLP([4, 3], seed=0)
    small = net(X[:10])
    net.fit(X, LABELS, **FIT)
    assert dispatch._cuda_process is None
    assert type(small) is type(net(X)) is np.ndarray
    assert machine.count("to host") == 2  # the card's first test, and the result


def test_auto_trains_large_steps_on_the_card_and_answers_small_calls_on_the_cpu(
    machine, monkeypatch
):
    net, twin = MLP([4, 3], seed=0), MLP([4, 3], device="cpu", seed=0)
    monkeypatch.setattr("mlpcore.training.problem.GPU_STEP_WORK", 10)
    for each in (net, twin):
        each.fit(X, LABELS, optimizer=mlpcore.SGD(0.1), **FIT)
    assert machine.count("to card")
    machine.log.clear()
    np.testing.assert_allclose(net(X), twin(X), 1e-4, 1e-5)
    assert not machine.count("to card")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("capability", "compile", "has_kernels"),
    [
        ("90", "auto", True),
        ("80", "auto", True),
        ("90", False, False),
        ("75", "auto", False),
        ("120", "auto", False),
        ("120", True, True),
    ],
)
def test_kernels_are_the_default_on_cards_of_a_tested_design(
    machine, capability, compile, has_kernels
):
    pytest.importorskip("triton")
    machine.capability = capability
    MLP([4, 3], device="cuda", compile=compile)(X)
    assert bool(machine.count("kernel")) == has_kernels


@pytest.mark.parametrize("lack", ["Triton is not installed", "not sm_75"])
def test_without_kernels_the_interpreter_runs_and_says_so(machine, monkeypatch, lack):
    monkeypatch.setattr(toolchain, "is_installed", lambda: "sm" in lack)
    machine.capability = "75" if "sm" in lack else "90"
    net = MLP([4, 3], device="cuda", compile=True)
    with pytest.warns(UserWarning, match=lack):
        np.testing.assert_allclose(net(X), net.eager(X), 1e-5, 1e-6)
    found = mlpcore.devices()[1]
    assert found.available and not found.compiles and lack in found.description


def test_host_data_larger_than_the_card_goes_through_in_pieces(machine, monkeypatch):
    monkeypatch.setattr(inference, "_CARD_PIECE", 1024)
    monkeypatch.setattr("mlpcore.training.tables._WHOLE_BYTES", {"cpu": 1 << 26, "card": 1024})
    monkeypatch.setattr("mlpcore.training.tables._STAGED_BYTES", 4096)
    x, labels = np.tile(X, (200, 1)), np.tile(LABELS, 200)
    machine.memory_bytes = x.nbytes / 2
    net, twin = (MLP([4, 3], device=d, compile=False, seed=0) for d in ("cuda", "cpu"))
    for each in (net, twin):
        each.fit(x, labels, optimizer=mlpcore.SGD(0.1), **FIT | {"epochs": 1, "batch_size": 100})
    np.testing.assert_allclose(net(x), twin(x), 1e-4, 1e-5)


def test_pieces_allow_for_values_inside_a_layer(machine, monkeypatch):
    monkeypatch.setattr(inference, "_CARD_PIECE", 256 * 64)
    x = np.tile(X, (100, 1))
    machine.memory_bytes = 8 * 4 * inference._CARD_PIECE
    ours, theirs = (
        mlpcore.Ensemble([MLP([4, 64, 1], device=d, compile=False, seed=seed) for seed in (0, 1)])
        for d in ("cuda", "cpu")
    )
    np.testing.assert_allclose(ours(x), theirs(x), 1e-4, 1e-5)


def test_an_ensemble_trains_alike_on_a_card_and_the_cpu(card):
    ours, theirs = (
        mlpcore.Ensemble([MLP([4, 9, 3], device=d, seed=seed) for seed in (0, 1)])
        for d in ("cuda", "cpu")
    )
    options = FIT | {"optimizer": mlpcore.SGD(0.1), "rows": "bootstrap"}
    ours.fit(card.put(X), card.put(LABELS), **options)
    theirs.fit(X, LABELS, **options)
    np.testing.assert_allclose(ours.spread(card.put(X)).get(), theirs.spread(X), 1e-4, 1e-5)


def test_a_group_trains_alike_on_a_card_and_the_cpu(card):
    def objective(xp, group, data):
        return xp.mean((group.scale * group.net(data["x"]) - 1) ** 2)

    ours, theirs = (
        mlpcore.Group(net=MLP([4, 9, 1], device=d, seed=0), scale=2.0) for d in ("cuda", "cpu")
    )
    for group, x in ((ours, card.put(X)), (theirs, X)):
        group.fit(
            {"x": x}, objective=objective, optimizer=mlpcore.SGD(0.01), epochs=2, progress=False
        )
    assert_same_weights(ours, theirs)


def test_a_forked_child_learns_why_weights_left_on_a_card_are_out_of_reach(machine, monkeypatch):
    monkeypatch.setattr("mlpcore.training.problem.GPU_STEP_WORK", 10)
    net = MLP([4, 3], seed=0)
    net.step(X, LABELS, loss="cross_entropy")
    monkeypatch.setattr(dispatch, "_cuda_process", -1)
    with pytest.raises(dispatch.DeviceError, match="spawn"):
        net(X)


def test_out_of_memory_says_what_to_lower_and_loses_nothing(card, compile, request):
    if compile:
        pytest.importorskip("triton")
    net, twin = (MLP([4, 200, 3], device=d, compile=compile, seed=0) for d in ("cuda", "cpu"))
    x, labels = np.tile(X, (100, 1)), np.tile(LABELS, 100)
    if card.xp is stand_in.namespace:
        stand_in.machine.memory_bytes = 2 << 20
    else:
        pool = pytest.importorskip("cupy").get_default_memory_pool()
        pool.free_all_blocks()
        pool.set_limit(pool.total_bytes() + (2 << 20))
        request.addfinalizer(lambda: pool.set_limit(0))
        x = np.tile(x, (1 + pool.total_bytes() // 4_000_000, 1))  # beyond any gap in the pool
        labels = np.resize(LABELS, len(x))
    options = {"loss": "cross_entropy", "optimizer": mlpcore.SGD(0.1)}
    with pytest.raises(MemoryError, match=r"cuda:0 is out of memory\. Lower batch_size"):
        net.step(x, labels, **options)
    with pytest.raises(MemoryError, match="rows of a call"):
        net(x)
    for each in (net, twin):
        each.step(X[:9], LABELS[:9], **options)
    assert_same_weights(net, twin)


def test_devices_describes_each_card(machine):
    found = mlpcore.devices()
    assert [device.name for device in found] == ["cpu", "cuda:0", "cuda:1"]
    assert found[2].description.startswith("Stand-in, 8 GiB, sm_90, driver for CUDA 13.0")
