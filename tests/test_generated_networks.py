"""Generated architectures against a float64 reference. MLPCORE_FUZZ multiplies their number."""

import os

import numpy as np
import pytest
from textbook import assert_matches, forward, generated

import mlpcore
from mlpcore.backends import dispatch

SEEDS = range(16 * int(os.environ.get("MLPCORE_FUZZ", "1")))


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_matches_float64(seed, vector_bits):
    layers, net, draw = generated(seed + vector_bits * 1000)
    for rows in (0, 1, 2, 7, 13, 97, 5000 if seed % 8 == 0 else 211):
        x = draw(rows)
        assert net(x).dtype == net.dtype
        assert_matches(net(x), forward(layers, net.state_dict(), x))


@pytest.mark.parametrize("seed", SEEDS)
def test_eager_matches_float64(seed, place):
    layers, net, draw = generated(seed)
    for x in (draw(0), draw(9)):
        found = dispatch.to_host(net.eager(place.put(x)))
        assert_matches(found, forward(layers, net.state_dict(), x))


@pytest.mark.parametrize("seed", range(16))
def test_eager_on_pytorch_tensors(seed):
    layers, net, draw = generated(seed)
    x = draw(9)
    found = net.eager(pytest.importorskip("torch").from_numpy(x))
    assert_matches(found.numpy(), forward(layers, net.state_dict(), x))


@pytest.mark.parametrize("widths", [(1, 1), (1, 1100, 1), (1100, 1099, 3), (17, 1025, 1100)])
def test_the_extreme_widths(widths, vector_bits):
    layers = list(map(mlpcore.Linear, widths, widths[1:]))
    net = mlpcore.Sequential(layers, seed=0)
    x = np.random.default_rng(0).standard_normal((29, widths[0]), np.float32)
    assert_matches(net(x), forward(layers, net.state_dict(), x))


@pytest.mark.parametrize("seed", SEEDS)
def test_nan_stays_in_its_row(seed, compile):
    _, net, draw = generated(seed, compile=compile)
    x = draw(53)
    clean, spoilt = net(x), [0, 17, 52]
    x[spoilt, -1] = np.nan
    found = net(x)
    assert np.isnan(found[spoilt]).all()
    np.testing.assert_array_equal(np.delete(found, spoilt, 0), np.delete(clean, spoilt, 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_row_has_the_same_bits_in_any_batch_and_on_any_threads(seed, set_threads):
    _, net, draw = generated(seed)
    x = draw(701)
    whole = net(x)
    for start, stop in [(0, 1), (700, 701), (3, 5), (5, 12), (11, 36), (100, 400)]:
        assert net(x[start:stop]).tobytes() == whole[start:stop].tobytes()
    for threads in (1, 2, 3, 7):
        set_threads(threads)
        assert net(x).tobytes() == whole.tobytes()
