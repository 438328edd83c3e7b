import numpy as np
import pytest

from mlpcore import formulas

STANDARD = np.array([[-3, -1, 1, 3]]) / np.sqrt(5)


def layer_norm(**options):
    return lambda xp, h: formulas.layer_norm(xp, h, 1.0, 0.0, **options)


def rms_norm(**options):
    return lambda xp, h: formulas.rms_norm(xp, h, 1.0, **options)


def test_closed_forms(evaluate, dtype):
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(0.5, 3, shape).astype(dtype) for shape in [(37, 19), 19, 19, 19, 19]]
    h, gamma, beta, mean, variance = (a.astype(float) for a in arrays)

    def check(formula, count, expected):
        found = evaluate(formula, *arrays[:count])
        assert found.dtype == dtype
        np.testing.assert_allclose(found, expected, rtol=0, atol=32 * np.finfo(dtype).eps)

    def normalized(mean, variance):
        return (h - mean) / np.sqrt(variance + 1e-5) * gamma + beta

    check(formulas.layer_norm, 3, normalized(h.mean(1)[:, None], h.var(1)[:, None]))
    check(formulas.batch_norm, 3, normalized(h.mean(0), h.var(0)))
    check(formulas.batch_norm, 5, normalized(mean, variance))
    check(formulas.rms_norm, 2, h / np.sqrt((h * h).mean(1)[:, None] + np.finfo(dtype).eps) * gamma)


def test_layer_norm_of_40000_to_40003(evaluate):
    found = evaluate(layer_norm(), np.array([[40000, 40001, 40002, 40003]], np.float32))
    np.testing.assert_allclose(found, [[-1.3416, -0.4472, 0.4472, 1.3416]], atol=5e-5)


def test_batch_norm_divides_by_the_biased_variance(evaluate):
    for offset in (0, 40000, 2**23):
        h = np.array([[1], [2], [3], [4]], np.float32) + offset
        found = evaluate(lambda xp, h: formulas.batch_norm(xp, h, 1.0, 0.0), h)
        np.testing.assert_allclose(found.T, [[-1.5, -0.5, 0.5, 1.5]] / np.sqrt(1.25 + 1e-5), 1e-6)


@pytest.mark.parametrize("copies", [1, 275])
def test_layer_norm_of_neighbouring_floats_of_any_size(evaluate, dtype, copies):
    info = np.finfo(dtype)
    starts = np.ldexp(1.7, np.arange(info.nmant + 12, info.maxexp)).astype(dtype)[:, None]
    h = np.tile(starts + np.spacing(starts) * np.arange(4, dtype=dtype), copies)
    expected = np.tile(STANDARD, (len(h), copies))
    np.testing.assert_allclose(evaluate(layer_norm(), h), expected, rtol=1e-5)


def test_without_epsilon_no_size_matters(evaluate, dtype, request):
    info = np.finfo(dtype)
    # CuPy reads a subnormal float32 as zero, as docs/gpu.md says, and a row of zeros has no norm.
    has_subnormals = request.node.callspec.id != "cupy-float32"
    sizes = np.ldexp(1.0, np.arange(info.minexp - info.nmant * has_subnormals, info.maxexp - 1))[
        :, None
    ]
    h = (sizes * [-3, -1, 1, 3]).astype(dtype)
    for norm in (layer_norm, rms_norm):
        np.testing.assert_allclose(evaluate(norm(eps=0.0), h), STANDARD.repeat(len(h), 0), 1e-6)


def test_the_largest_floats(evaluate, dtype):
    h = np.array([[1, 1, 1, -1]], dtype) * np.finfo(dtype).max
    np.testing.assert_allclose(evaluate(layer_norm(), h), [[1, 1, 1, -3]] / np.sqrt(3), 1e-6)
    np.testing.assert_allclose(evaluate(rms_norm(), h), [[1, 1, 1, -1]], 1e-6)


def test_epsilon_rules_tiny_rows(evaluate, dtype):
    h = np.array([[-3e-30, -1e-30, 1e-30, 3e-30], [0, 0, 0, 0]], dtype)
    for norm in (layer_norm, rms_norm):
        np.testing.assert_allclose(evaluate(norm(eps=1e-4), h), 100 * h, rtol=1e-6)


@pytest.mark.parametrize("width", [1, 3, 1000])
def test_a_constant_row_gives_zero(evaluate, dtype, width):
    h = np.array([0, 0.1, -77777.7, 1.1e12, 1.3e20, 3.1e38], dtype)[:, None].repeat(width, 1)
    np.testing.assert_allclose(evaluate(layer_norm(), h), 0, atol=1e-6)


def test_batch_norm_takes_both_statistics_or_neither():
    with pytest.raises(TypeError, match="both a mean and a variance"):
        formulas.batch_norm(np, np.ones((2, 2)), 1, 0, mean=np.zeros(2))
