"""Binding, launching and capturing."""

import signal

import numpy as np
import pytest
from gpu_support import stand_in

import mlpcore
from mlpcore.backends import dispatch, programs
from mlpcore.backends.cuda import toolchain
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, Rows

ROWS = Rows()
X = np.random.default_rng(0).standard_normal((40, 8), np.float32)


def running_total(place):
    x, total = prim.input_("x", (ROWS, 4), "float32"), prim.input_("total", (1, 4), "float32")
    new = prim.elementwise("add", total, prim.reduce("sum", x, 0))
    graph, state = Graph(total=new, history=new), frozenset({"total"})
    return programs.build(graph, place, programs.Everywhere(), state, state)


def test_each_step_takes_its_item_of_a_sequence_also_when_replayed(card):
    x = np.arange(5 * 3 * 4, dtype=np.float32).reshape(5, 3, 4)
    arrays = {"x": x, "total": np.zeros((1, 4), "f"), "history": np.zeros((5, 1, 4), "f")}
    frame = running_total(card).bind({k: card.put(v) for k, v in arrays.items()}, {ROWS: 3})
    frame.run(5)
    frame.run(2)
    sums = x.sum(axis=1).cumsum(axis=0)
    history = dispatch.to_host(frame.arrays["history"])[:, 0]
    np.testing.assert_array_equal(history, [*(sums[-1] + sums[:2]), *sums[2:]])
    with pytest.raises(ValueError, match="inputs for 5"):
        frame.run(6)


def test_ctrl_c_waits_until_every_step_is_queued(machine, monkeypatch):
    card, run = dispatch.card(0), stand_in.Function._run

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        run(*arguments)

    monkeypatch.setattr(stand_in.Function, "_run", interrupted)
    arrays = {"x": card.put(np.ones((3, 4), "f")), "total": card.put(np.zeros((1, 4), "f"))}
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        running_total(card).bind(arrays, {ROWS: 3}).run(5)
    assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler
    assert arrays["total"].get().tolist() == [[15] * 4]


@pytest.mark.parametrize(
    ("change", "rows", "message"),
    [
        (lambda put: {"x": put(np.zeros((2, 4), "f"))}, 3, r"must be float32\[3, 4\]"),
        (lambda put: {"x": put(np.zeros((3, 4)))}, 3, "not float64"),
        (lambda put: {"total": put(np.zeros((1, 8), "f"))[:, ::2]}, 3, "contiguous"),
        (lambda put: {"x": put(np.zeros((0, 4), "f"))}, 0, "row counts"),
    ],
)
def test_arrays_that_a_kernel_would_misread_are_refused(card, change, rows, message):
    arrays = {"x": card.put(np.zeros((3, 4), "f")), "total": card.put(np.zeros((1, 4), "f"))}
    with pytest.raises(ValueError, match=message):
        running_total(card).bind(arrays | change(card.put), {ROWS: rows})


@pytest.mark.parametrize("widths", [[8, 5], [8, 130, 130, 130, 50]], ids=["launched", "replayed"])
def test_repeated_calls_on_any_layout_keep_earlier_results(card, widths):
    net = mlpcore.MLP(widths, device="cuda", compile=True, seed=0)
    x = card.put(X)
    inputs = [
        x[:5],
        x[5:10],
        x[:10:2],
        card.put(X.T.copy()).T[:5],
        x.reshape(-1)[1:41].reshape(5, 8),
    ]
    results = [net(each) for each in inputs]
    for each, result in zip(inputs, results, strict=True):
        expected = net.eager(dispatch.to_host(each))
        np.testing.assert_allclose(dispatch.to_host(result), expected, 1e-4, 1e-5)


def test_repeated_calls_on_host_arrays_give_host_arrays(card):
    net = mlpcore.MLP([8, 5], device="cuda", seed=0)
    for x in (X[:5], X[5:9], X[:10:2], X[:3].astype(float), X[:0], X[0], X[:4].tolist(), X[:2]):
        np.testing.assert_allclose(net(x), net.eager(x), 1e-4, 1e-5, strict=True)
    assert isinstance(net(card.put(X)), type(card.put(X)))
    with pytest.raises(ValueError, match="takes 8 features"):
        net(X[:, :7])


def test_a_step_takes_any_layout_on_the_card(card):
    ours, theirs = (mlpcore.MLP([8, 2], device=device, seed=0) for device in ("cuda", "cpu"))
    x = card.put(X.T.copy()).T
    for rows in (slice(5), slice(0, 10, 2)):
        loss = ours.step(x[rows], card.put(X.astype(float))[rows, :2])
        assert loss == pytest.approx(theirs.step(X[rows], X[rows, :2]), 1e-5)


@pytest.mark.parametrize("rows", [2, 40], ids=["as they are", "split once"])
def test_a_repeated_call_sees_new_weights(card, rows):
    x = card.put(X[:rows])
    net, other = (
        mlpcore.MLP([8, 130, 130, 5], device="cuda", compile=True, seed=s) for s in (0, 1)
    )
    for change in (lambda: net.blend(other, 0.5), lambda: net.load_state_dict(other.state_dict())):
        before = [net(x) for _ in range(2)][-1].get()
        change()
        np.testing.assert_allclose(net(x).get(), net.eager(X[:rows]), 1e-4, 1e-5)
        assert np.abs(net(x).get() - before).max() > 0.01


def test_the_inner_kernels_of_a_call_are_a_graph_on_the_callers_stream_and_never_wait(machine):
    net = mlpcore.MLP([8, 130, 130, 130, 50], device="cuda:1", compile=True, seed=0)
    x = dispatch.card(1).put(X[:2])
    with stand_in.Device(1), stand_in.Stream() as stream:
        net(x), net(x)
        machine.log.clear()
        net(x)
    assert machine.log == [(kind, stream.ptr) for kind in ("kernel", "graph", "kernel")]
    machine.log.clear()
    net(x)
    assert machine.log == [("kernel", 0)] * 4, "another stream must not share those buffers"


def test_the_host_hears_from_the_card_once_for_a_run_of_steps(machine, monkeypatch):
    monkeypatch.setattr("mlpcore.training.trainer.CALL_WORK", 20_000)  # a few steps of a CPU

    def log_of_fit(batch_size):
        net = mlpcore.MLP([8, 2], device="cuda", compile=True, seed=0)
        machine.log.clear()
        net.fit(X, X[:, :2], loss="mse", epochs=1, batch_size=batch_size, progress=False)
        return {event: machine.count(event) for event in ("to host", "to card", "capture", "graph")}

    few, many = log_of_fit(20), log_of_fit(5)
    assert (few.pop("graph"), many.pop("graph")) == (1, 7)
    assert few == many
    assert many["capture"] == 1


def test_a_new_batch_size_or_learning_rate_compiles_nothing(machine, monkeypatch):
    net = mlpcore.MLP([8, 2], device="cuda", compile=True, seed=0)
    net.step(X, X[:, :2], loss="mse", optimizer=mlpcore.SGD(0.1))
    net(X)
    monkeypatch.setattr(toolchain, "binary", lambda request: pytest.fail("it compiled"))
    net.step(X[:7], X[:7, :2], loss="mse", optimizer=mlpcore.SGD(0.2))
    np.testing.assert_allclose(net(X[:35]), net.eager(X[:35]), 1e-5, 1e-6)


def test_a_cubin_that_the_driver_refuses_gets_advice(machine, monkeypatch):
    def load(self, cubin):
        raise stand_in.CUDADriverError("CUDA_ERROR_INVALID_IMAGE")

    monkeypatch.setattr(stand_in.Module, "load", load)
    with pytest.raises(mlpcore.DeviceError, match=r"INVALID_IMAGE.*update the driver"):
        mlpcore.MLP([8, 2], device="cuda", compile=True)(X)
