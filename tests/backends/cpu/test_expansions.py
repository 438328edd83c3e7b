"""Compiled transcendental functions, in units in the last place. MLPCORE_FUZZ adds points."""

import os

import mpmath
import numpy as np
import pytest
from running import run_recorded
from scipy import special

FUNCTIONS = ["exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos"]
COUNT = 50_000 * int(os.environ.get("MLPCORE_FUZZ", "1"))


def points(dtype, count):
    """Every exponent, the range where each function bends, and the floats nearest to kπ/2."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    anywhere = np.frombuffer(rng.bytes(count * info.bits // 8), dtype)
    limit = float(np.log(info.max))
    spans = [rng.uniform(-size, size, count) for size in (1, 2, 8, 1.1 * limit, 1e4, 1e7)]
    turns = np.round(2 ** rng.uniform(0, 24, count)) * (np.pi / 2)
    near_one = 1 + rng.standard_normal(count) * 10 ** rng.uniform(-16, 0, count)
    ends = [info.max, info.tiny, info.smallest_subnormal, 1, limit, 2.0**22]
    subnormal = info.tiny * 2 ** rng.uniform(-info.nmant, 0, count)
    x = np.concatenate([*spans, turns, near_one, -near_one, subnormal, ends, np.negative(ends)])
    return np.concatenate([x.astype(dtype), anywhere[np.isfinite(anywhere)]])


def compiled(name, x):
    wide = np.resize(x, (-(-len(x) // 37), 37))
    return run_recorded(lambda xp, z: getattr(xp, name)(z), wide).ravel()[: len(x)]


def worst_error(name, dtype):
    """float32 is measured against float64, and float64 against 100 bits."""
    x = points(dtype, COUNT if dtype == "float32" else COUNT // 400)
    found, info = compiled(name, x), np.finfo(dtype)
    with np.errstate(all="ignore"):
        exact = (special.erf if name == "erf" else getattr(np, name))(x.astype(np.float64))
        rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    x, found, exact = x[finite], found[finite], exact[finite]
    unit = np.spacing(np.minimum(np.abs(rounded[finite]), info.max / 2 * 1.5))
    if dtype == "float32":
        return np.max(np.abs(found - exact) / unit)
    with mpmath.workprec(100):
        if name not in ("sin", "cos", "log", "log1p"):
            x = np.clip(x, -800, 800)  # nothing changes beyond, and mpmath is slow there
        f = getattr(mpmath, name)
        cases = zip(x.tolist(), found.tolist(), unit.tolist(), strict=True)
        return max(float(abs(f(at) - y) / ulp) for at, y, ulp in cases)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_four_units_in_the_last_place(name, dtype, processor, record_property):
    error = worst_error(name, dtype)
    record_property("ulp", float(error))
    assert error <= 4


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values(name, dtype, vector_bits):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -1, 1], dtype)
    with np.errstate(all="ignore"):
        expected = (special.erf if name == "erf" else getattr(np, name))(x)
    found = compiled(name, x)
    np.testing.assert_array_equal(found[:5], expected[:5])
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(np.signbit(found[:2]), np.signbit(expected[:2]))
