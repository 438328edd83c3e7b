"""Every function of `xp` that a layer can use, exported and compared with NumPy's."""

import os
import random

import numpy as np
import pytest
from onnx_kit import exported
from scipy import special

import mlpcore as m
from mlpcore.backends.graph import primitives as prim
from mlpcore.export import lowering, substitutes

SIZES = [0, 1e-30, 1e-9, 1e-4, 0.3, 0.5, 0.99, 1, 1.5, 2.5, 7, 30, 1e4, 1e30, np.inf]
VALUES = np.array([*SIZES, *(-size for size in map(float, SIZES)), np.nan])
UNARY = "abs negative sqrt exp expm1 log log1p tanh sin cos floor round sign signbit isnan atan"
BINARY = "add subtract multiply divide maximum minimum pow atan2 copysign less less_equal equal"


def in_runtime(f, x, folder):
    net = m.Sequential([m.Activation(f)], n_in=x.shape[1], dtype=x.dtype)
    return exported(net, folder)(x)


def test_every_primitive_that_can_hold_a_batch_has_a_form():
    fixed_or_across_rows = prim.GIVEN | prim.IMPLICIT | {"transpose", "scatter_add"}
    written = lowering.RULES.keys() | substitutes._ALWAYS.keys()
    assert prim.PRIMITIVES - written == fixed_or_across_rows


@pytest.mark.parametrize("name", [*UNARY.split(), *BINARY.split(), "max", "min", "sum", "argmax"])
def test_functions_of_floats(name, dtype, tmp_path):
    def f(xp, z):
        if name in UNARY.split():
            return getattr(xp, name)(z)
        if name in BINARY.split():
            return getattr(xp, name)(z[:, :1], z[:, 1:])
        return getattr(xp, name)(z, axis=1, keepdims=True)

    x = np.stack(np.meshgrid(VALUES, VALUES), axis=-1).reshape(-1, 2).astype(dtype)
    with np.errstate(all="ignore"):
        expected = f(np, x).astype(dtype)
    info = np.finfo(dtype)
    np.testing.assert_allclose(in_runtime(f, x, tmp_path), expected, 8 * info.eps, info.tiny)


def test_erf(dtype, tmp_path):
    x = VALUES[:, None].astype(dtype)
    found = in_runtime(m.formulas.erf, x, tmp_path)
    np.testing.assert_allclose(found, special.erf(x), 8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("integer", ["int32", "int64", "uint32"])
def test_bits(integer, tmp_path):
    def f(xp, z):
        a = xp.astype(xp.astype(z, xp.int64), getattr(xp, integer))
        by = a[:, ::-1] & 7
        results = [-a, ~a, a | 9, a ^ by, a << by, a >> by, a >> 31, 1 << by, a * 70001, abs(a)]
        return xp.concat([*results, xp.maximum(a, by), xp.where(a < by, a, by)], axis=1)

    x = np.random.default_rng(0).integers(-(2**31), 2**31, (50, 2)).astype(float)
    np.testing.assert_array_equal(in_runtime(f, x, tmp_path), f(np, x))


def _expression(seed, xp, z):
    """Values stay small and whole, so every result is exact."""
    choose, values = random.Random(seed), [z]
    table = np.random.default_rng(seed).integers(-3, 4, (7, 5)).astype(z.dtype)

    def other(a):
        b = choose.choice([*values, xp.asarray(table[:1])])
        picked = [choose.randrange(b.shape[1]) for _ in range(choose.choice([1, a.shape[1]]))]
        return xp.astype(b[:, picked], a.dtype)

    def ids(a, length):
        return xp.astype(a[:, :1], xp.int64) % length

    steps = [
        lambda a: a * other(a) - other(a),
        lambda a: xp.maximum(-a, other(a)),
        lambda a: xp.where((a > other(a)) ^ (other(a) == 1), a, other(a)),
        lambda a: xp.astype(xp.where(a > 0, a < 3, other(a) != 1) <= (other(a) > 0), a.dtype),
        lambda a: xp.astype(((a > 0) < (other(a) > 0))[:, ::-1] | (a == 2), a.dtype),
        lambda a: xp.astype(a, getattr(xp, choose.choice(["float32", "int32", "int64"]))),
        lambda a: xp.astype(xp.any(a > 2, axis=1, keepdims=True), a.dtype),
        lambda a: a[:, choose.randrange(a.shape[1]) :: choose.choice([1, 2, -1])],
        lambda a: xp.concat([a, xp.broadcast_to(other(a), a.shape), xp.ones_like(a)], axis=1),
        lambda a: choose.choice([xp.sum, xp.max, xp.min, xp.argmin])(a, axis=1, keepdims=True),
        lambda a: xp.take(table, ids(a, 7)[:, 0], axis=0),
        lambda a: xp.take_along_axis(a, ids(a, a.shape[1]), axis=1),
        lambda a: xp.astype(a, z.dtype) @ table[np.arange(a.shape[1]) % 7] + table[0],
        lambda a: (xp.astype(a[:, :1], z.dtype) @ table[:, :1].T) + 1,
    ]
    for _ in range(10):
        values.append(xp.clip(choose.choice(steps)(choose.choice(values[-3:])), -9, 9))
    return xp.concat([xp.astype(value, z.dtype) for value in values], axis=1)


@pytest.mark.parametrize("seed", range(30 * int(os.environ.get("MLPCORE_FUZZ", "1"))))
def test_random_expression(seed, tmp_path):
    rng = np.random.default_rng(seed)
    x = rng.integers(-4, 5, (23, rng.choice([1, 2, 5]))).astype(prim.FLOATS[seed % 2])
    layer = m.Activation(lambda xp, z: _expression(seed, xp, z))
    run = exported(m.Sequential([layer], n_in=x.shape[1], dtype=x.dtype), tmp_path)
    for rows in (x, x[:1], x[:0]):
        np.testing.assert_array_equal(run(rows), _expression(seed, np, rows), strict=True)
