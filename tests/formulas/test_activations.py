import numpy as np
import pytest
from textbook import ACTIVATIONS

import mlpcore
from mlpcore import formulas
from mlpcore.formulas.activations import BY_NAME

SELU = 1.0507009873554805
# Far below zero and far above it, as functions of z.
RECTIFIED = (lambda z: 0, lambda z: z)
LIMITS = dict.fromkeys(["relu", "gelu", "gelu_tanh", "silu", "mish", "softplus"], RECTIFIED) | {
    "identity": (lambda z: z, lambda z: z),
    "leaky_relu": (lambda z: z / 100, lambda z: z),
    "elu": (lambda z: -1, lambda z: z),
    "selu": (lambda z: -SELU * 1.6732632423543772, lambda z: SELU * z),
    "sigmoid": (lambda z: 0, lambda z: 1),
    "tanh": (lambda z: -1, lambda z: 1),
}


def test_every_activation_has_a_reference():
    assert BY_NAME.keys() == ACTIVATIONS.keys() == {*LIMITS, "sin", "softmax", "log_softmax"}


@pytest.mark.parametrize("name", BY_NAME)
def test_closed_form(name, evaluate, dtype):
    z = np.linspace(-30, 30, 41 * 21).reshape(41, 21).astype(dtype)
    found, eps = evaluate(getattr(formulas, name), z), np.finfo(dtype).eps
    assert found.dtype == dtype
    np.testing.assert_allclose(found, ACTIVATIONS[name](z.astype(float)), 4 * eps, 4 * eps)


@pytest.mark.parametrize("name", LIMITS)
def test_limits(name, evaluate, dtype):
    sizes = np.array([[1000, 1e30, np.finfo(dtype).max / 2, np.inf]], dtype)
    for z, limit in zip((-sizes, sizes), LIMITS[name], strict=True):
        np.testing.assert_allclose(evaluate(BY_NAME[name], z), limit(z), rtol=2e-7)


@pytest.mark.parametrize("name", BY_NAME)
def test_nan_comes_through(name, evaluate, dtype):
    found = evaluate(BY_NAME[name], np.array([[1, np.nan, 2, 3], [1, 2, 3, 4]], dtype))
    assert np.isnan(found[0, 1]) and np.isfinite(found[1]).all()


@pytest.mark.parametrize("name", ["sigmoid", "softplus", "silu", "mish"])
def test_small_results_keep_their_digits(name, evaluate):
    z = np.array([[-20, -40, -60, -80]], np.float32)
    np.testing.assert_allclose(evaluate(BY_NAME[name], z), ACTIVATIONS[name](z.astype(float)), 1e-6)


def test_sin_of_huge_angles(evaluate, dtype):
    z = np.array([[1e30, -1e30, np.inf, -np.inf]], dtype)
    expected = [[*np.sin(z[0, :2].astype(float)), np.nan, np.nan]]
    np.testing.assert_allclose(evaluate(formulas.sin, z), expected, 4 * np.finfo(dtype).eps)


def test_softmax_of_huge_and_masked_logits(evaluate, dtype):
    z = np.array([[1e30, -1e30, -np.inf, 1e30], [-1e30] * 4], dtype)
    np.testing.assert_array_equal(evaluate(formulas.softmax, z), [[0.5, 0, 0, 0.5], [0.25] * 4])
    expected = [[-np.log(2), -2e30, -np.inf, -np.log(2)], [-np.log(4)] * 4]
    np.testing.assert_allclose(evaluate(formulas.log_softmax, z), expected, rtol=1e-6)


def test_softplus_at_100_has_value_100_and_slope_1(compile):
    net = mlpcore.Sequential([mlpcore.Activation("softplus")], n_in=1, compile=compile)
    assert net([100.0]) == net.eager([100.0]) == 100
    assert net.jacobian([100.0]) == 1


@pytest.mark.parametrize("name", sorted(BY_NAME.keys() - {"identity", "sin"}))
def test_pytorch_means_the_same_by_the_name(name):
    torch = pytest.importorskip("torch")
    options = {"gelu_tanh": {"approximate": "tanh"}} | {
        each: {"dim": -1} for each in ("softmax", "log_softmax")
    }
    peer = getattr(torch.nn.functional, name.removesuffix("_tanh"))
    z = np.linspace(-8, 8, 60).reshape(3, 4, 5)
    expected = peer(torch.from_numpy(z), **options.get(name, {}))
    np.testing.assert_allclose(BY_NAME[name](np, z), expected, atol=1e-13)


def test_an_unknown_formula_suggests_the_nearest():
    with pytest.raises(AttributeError, match="Did you mean 'layer_norm'"):
        _ = formulas.layernorm
