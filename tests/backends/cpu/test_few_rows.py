"""A few rows through large weights, whose columns the threads share."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from mlpcore import MLP, SGD, Adam, Ensemble, Layer, Sequential
from mlpcore.backends import cache
from mlpcore.backends.cpu import few_rows, program

X = np.random.default_rng(0).standard_normal((77, 300))


@pytest.fixture
def strips(monkeypatch):
    """The schedules that were cut. These weights count as large whatever the cache's size."""
    cut, by_columns = [], few_rows.by_columns
    monkeypatch.setattr(few_rows, "is_worthwhile", lambda graph, target: True)
    monkeypatch.setattr(few_rows, "by_columns", lambda s: cut.append(s) or by_columns(s))
    monkeypatch.setattr(cache, "cached", lambda key, build: build())
    monkeypatch.setattr(program, "_first_equal", lambda source: source)
    return cut


def test_each_row_has_the_bits_that_it_has_in_a_large_batch(strips, vector_bits, dtype):
    net = MLP([300, 333, 256, 7], "gelu", "layer", dtype=dtype, seed=0)
    whole = net(X)
    assert not strips
    np.testing.assert_allclose(whole, net.eager(X), 1e-4, 1e-5)
    for rows in range(1, few_rows.MOST_ROWS + 2):
        for x in (X[:rows], X[:rows].astype(dtype)):
            np.testing.assert_array_equal(net(x), whole[:rows])
    assert len(strips) == 1


@pytest.mark.parametrize(("norm", "dropout"), [(None, 0.2), ("layer", 0), ("batch", 0)])
def test_training_has_the_bits_that_it_has_by_rows(strips, monkeypatch, vector_bits, norm, dropout):
    def trained():
        net = MLP([300, 130, 270, 3], "tanh", norm, dropout=dropout, seed=0)
        for rows in (2, 3, 5, 16, 17, 34, 48):
            net.step(X[:rows], X[:rows, :3], optimizer=Adam(0.01))
        return net.state_dict()

    by_columns = trained()
    monkeypatch.setattr(few_rows, "MOST_ROWS", 0)
    np.testing.assert_equal(by_columns, trained())
    assert len(strips) == 1


def centred_in_float32(xp, z):
    mean = xp.mean(xp.astype(z, xp.float32), axis=1, keepdims=True)
    return z - xp.astype(mean, z.dtype)


def scaled_by_sums_of_two_dtypes(xp, z):
    wide = xp.sum(xp.astype(z, xp.float64) ** 2, axis=1, keepdims=True)
    return z * xp.astype(wide, z.dtype) / xp.sum(xp.abs(z), axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("activation", "dtype"),
    [(centred_in_float32, "float64"), (scaled_by_sums_of_two_dtypes, "float32")],
)
def test_a_row_sum_beside_another_dtype_has_its_bits_in_any_batch(strips, activation, dtype):
    net = MLP([300, 270, 3], activation, dtype=dtype, seed=0)
    np.testing.assert_array_equal(net(X[: few_rows.MOST_ROWS]), net(X)[: few_rows.MOST_ROWS])


def test_an_epochs_last_rows_compile_nothing_more(strips):
    net = MLP([300, 140, 2], seed=0)
    net.fit(X, X[:, :2], epochs=1, batch_size=len(X) - 5)
    assert not strips
    net.fit(X, X[:, :2], epochs=1, batch_size=8)
    assert len(strips) == 1


def test_both_kinds_of_call_follow_the_weights(strips):
    net, x = MLP([300, 256, 2], seed=0), X.astype("float32")
    changes = [
        lambda: net.step(x, x[:, :2], optimizer=SGD(0.01)),
        lambda: net.load_state_dict(MLP([300, 256, 2], seed=1).state_dict()),
    ]
    for change in changes * 2:
        for given in (x[0], x, x[:3], x[:6].reshape(2, 3, -1), x):
            np.testing.assert_allclose(net(given), net.eager(given), 1e-4, 1e-5)
        change()
    assert len(strips) == 1


@pytest.mark.parametrize("widths", [[300, 600, 600, 2], [300, 2000, 2], [300, 2000]])
def test_threads_may_call_at_once(strips, widths):
    """With one layer, a call keeps nothing between its stages."""
    net, x = MLP(widths, seed=0), X.astype("float32")
    whole = net(x)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: net(x[i % 30 :][:9]), range(300)))
    assert all(np.array_equal(y, whole[i % 30 :][:9]) for i, y in enumerate(found))


class Twice(Layer):
    """Uses a product twice, and has products of a broadcast and of weights alone."""

    n_in = 300

    def init(self, rng):
        return {"a": rng.normal(0, 0.05, (300, 300)), "b": rng.normal(0, 0.05, (300, 300))}

    def forward(self, xp, weights, h):
        a, b = weights["a"], weights["b"]
        product, spread = h @ a.T, xp.broadcast_to(h[:, :1], h.shape)
        return xp.tanh(product) @ (a @ b.T).T + product + spread @ b.T


@pytest.mark.parametrize(("precision", "tolerance"), [("full", 1e-4), ("bf16", 0.1)])
def test_a_layer_of_your_own_alone_and_in_an_ensemble(strips, precision, tolerance):
    ensemble = Ensemble([Sequential([Twice()], precision=precision, seed=s) for s in range(2)])
    whole = ensemble.outputs(X)
    np.testing.assert_allclose(whole, [net.eager(X) for net in ensemble], 0, tolerance)
    for rows in (0, 1, 7, 16):
        np.testing.assert_array_equal(ensemble.outputs(X[:rows]), whole[:, :rows])
        np.testing.assert_array_equal(ensemble[1](X[:rows].astype("float32")), whole[1, :rows])


@pytest.mark.parametrize("at_end", [False, True])
def test_ragged_strips_stay_inside_their_buffers(run_python, at_end):
    source = f"""
        import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})
        import numpy as np, mlpcore
        from mlpcore.backends.cpu import few_rows
        from soundness import guards
        guards.install({at_end}, apart=True)
        few_rows.is_worthwhile = lambda graph, target: True
        net, x = mlpcore.MLP([301, 333, 259], seed=0), np.ones((16, 301), "f")
        print(max(np.abs(net(x[:rows]) - net.eager(x[:rows])).max() for rows in (1, 11, 16)))
    """
    assert float(run_python(source)) < 1e-4
