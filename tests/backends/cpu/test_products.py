"""Long sums are about as accurate as short ones."""

import numpy as np
import pytest

import mlpcore


def relative_error(found, exact):
    return np.abs(found - exact).max() / np.abs(exact).max()


@pytest.mark.parametrize("terms", [257, 512, 60_001])
@pytest.mark.parametrize("outputs", [3, 130])
def test_a_wide_input(terms, outputs, processor):
    rng = np.random.default_rng(0)
    x, weight = rng.random((21, terms), np.float32), rng.random((outputs, terms), np.float32)
    net = mlpcore.Sequential([mlpcore.Linear(terms, outputs, bias=False)], device="cpu")
    net.load_state_dict({"0.weight": weight})
    assert relative_error(net(x), x.astype(float) @ weight.T.astype(float)) < 1.5e-6
    np.testing.assert_array_equal(net(x[:3]), net(x)[:3])


@pytest.mark.parametrize("rows", [256, 257, 60_001])
def test_the_gradient_of_a_large_batch(rows, processor):
    x = np.random.default_rng(0).random((rows, 128), np.float32)
    net = mlpcore.MLP([128, 128], init=lambda xp, a, b, seed: xp.zeros((b, a)), device="cpu")
    net.step(x, x, "mse", mlpcore.SGD(1))
    exact = 2 * x.T.astype(float) @ x.astype(float) / x.size
    assert relative_error(net.state_dict()["0.weight"], exact) < 1.5e-6
