"""What no network can follow ends the search early, with its cause."""

import re

import numpy as np
import pytest

import mlpcore


def failure(f, bounds, tol, **options):
    """With no clock, and room for few units: a cause that is found late shows as "max_width"."""
    with pytest.raises(mlpcore.ApproximationError) as caught:
        mlpcore.approximate(f, bounds, tol, **{"seconds": None, "max_width": 20} | options)
    return caught.value


@pytest.mark.parametrize(
    ("f", "bounds", "at"),
    [
        (lambda x: x > 0.3, (0, 1), 0.3),
        (np.sign, (-1, 1), 0),
        (np.sign, (-1, 2), 0),
        (lambda x: x > 0, (0, 1), 0),
        (np.floor, (0, 1), 1),
        (lambda x: np.sin(5 * x) + 0.005 * (x > 0.77), (0, 1), 0.77),
        (lambda x: x > 1e6 + 0.25, (1e6, 1e6 + 1), 1e6 + 0.25),
        (lambda x: np.hstack([x, x > 0.6]), (0, 1), 0.6),
        (np.tan, (0, 2), np.pi / 2),
    ],
)
def test_a_jump_is_located(f, bounds, at):
    error = failure(f, bounds, 1e-3)
    assert error.cause == "jump"
    place = re.search(r"jump .* at x = \[(.*?)\]", str(error))[1]
    assert float(place) == pytest.approx(at, rel=1e-11, abs=1e-11)


@pytest.mark.parametrize(
    ("f", "dimensions"),
    [
        (lambda x: x.sum(axis=1) > 1.3, 4),
        (lambda x: x[:, 0] + (np.hypot(*(x - 0.31).T) < 0.004), 2),
        (lambda x: x + (np.abs(x - 0.4321) < 3e-6), 1),
    ],
)
def test_jumps_along_surfaces_and_around_small_regions(f, dimensions):
    assert failure(f, [(0, 1)] * dimensions, 1e-3).cause == "jump"


def test_a_jump_within_the_tolerance_is_no_obstacle():
    result = mlpcore.approximate(lambda x: x + 1e-3 * (x > 0.5), (0, 1), 1e-3, seconds=None)
    assert 0.5e-3 <= result.error <= 1e-3


@pytest.mark.parametrize(
    "f", [lambda x: np.tanh(1e12 * (x - 0.3)), lambda x: np.abs(x) ** 0.1, np.cbrt]
)
def test_a_steep_function_is_no_jump(f):
    assert failure(lambda x: f(x) + x, (-1, 1), 1e-3, max_width=1, checks=1000).cause == "max_width"


def test_a_function_too_steep_for_floats_is_no_jump():
    error = failure(lambda x: np.cbrt(x - 0.3), (0, 1), 1e-7)
    assert error.cause == "rounding"
    assert "so steep" in str(error)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (np.sqrt, r"NaN at x = \[-1\]"),
        (lambda x: np.sin(x) / x, r"NaN at x = \[0\]"),
        (lambda x: 1 / x, r"infinite value at x = \[0\]"),
        (lambda x: np.log(np.abs(x - 0.3)), r"infinite value at x = \[0.3\]"),
        (lambda x: np.where(np.abs(x - 0.4321) < 1e-5, np.nan, x), r"NaN at x = \[0.432"),
    ],
)
def test_values_that_are_not_finite(f, message):
    error = failure(f, (-1, 1), 1e-3)
    assert (error.cause, error.best, error.network) == ("not finite", None, None)
    assert re.search(message, str(error))


@pytest.mark.parametrize(
    ("f", "bounds", "tol", "dtype"),
    [
        (np.sin, (0, 1), 1e-300, "float64"),
        (np.sin, (0, 1), 1e-15, "float64"),
        (np.sin, (0, 1), 1e-7, "float32"),
        (lambda x: 1e8 + x, (0, 1), 1e-9, "float64"),
        (np.sin, (1e9, 1e9 + 1), 1e-9, "float64"),
    ],
)
def test_a_tolerance_below_rounding(f, bounds, tol, dtype):
    error = failure(f, bounds, tol, dtype=dtype)
    assert error.cause == "rounding"
    assert f"impossible in {dtype}" in str(error)


def test_a_function_in_float32_is_told_so():
    error = failure(lambda x: np.exp(x).astype(np.float32), (0, 1), 1e-9)
    assert "compute f in float64" in str(error)


@pytest.mark.parametrize(
    "f", [lambda x: np.random.default_rng(len(x)).normal(x, 0.01), lambda x: np.sum(x**2)]
)
def test_values_that_do_not_repeat(f):
    assert failure(f, (0, 1), 1e-3).cause == "noise"
