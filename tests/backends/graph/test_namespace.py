"""Each function of the recording namespace against NumPy's of the same name."""

import itertools
import math

import numpy as np
import pytest
from running import ROWS, run_recorded

import mlpcore
from mlpcore.backends.graph import namespace
from mlpcore.backends.graph.recorded import placeholder

UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh exp expm1 floor isfinite isinf isnan
log log10 log1p log2 logical_not negative positive reciprocal round sign signbit sin sinh sqrt
square tan tanh trunc""".split()  # noqa: SIM905
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
LOGICAL = ["logical_and", "logical_or", "logical_xor"]
EXACT = ["add", "subtract", "multiply", "maximum", "minimum", *COMPARISONS, *LOGICAL]
BINARY = [*EXACT, "divide", "atan2", "copysign", "hypot", "pow"]
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor"]
SHIFTS, DIVISIONS = ["bitwise_left_shift", "bitwise_right_shift"], ["floor_divide", "remainder"]
ORDERING = ["max", "min", "argmax", "argmin", "any", "all", "count_nonzero"]
SUMMING = ["sum", "mean", "var", "std"]
SIZES = [0, 1e-30, 1e-4, 0.3, 0.5, 0.999, 1, 1.001, 1.5, 2, 2.5, 7, 80, 89.2, 1e30, math.inf]
NUMBERS = [*SIZES, *(-size for size in SIZES), math.nan]

# Each gets a batch x of shape (rows, 5) and a matrix w of shape (3, 5).
OTHERS = {
    "arange": lambda xp, x, w: x + xp.arange(1, 11, 2) + xp.arange(x.shape[0])[:, None],
    "asarray": lambda xp, x, w: x * xp.asarray([1, 2, 3, 4, 5], dtype=x.dtype),
    "astype": lambda xp, x, w: xp.astype(xp.astype(3 * x, xp.int32), xp.bool),
    "broadcast_to": lambda xp, x, w: xp.broadcast_to(w[0, :], x.shape),
    "clip": lambda xp, x, w: xp.clip(x, min=-0.5) + xp.clip(x, -2, w[1, :] ** 2),
    "concat": lambda xp, x, w: xp.concat([x, x[:, :1]], axis=-1)[:, 1:] @ xp.concat([w, w]).T,
    "expand_dims": lambda xp, x, w: xp.expand_dims(x[:, 1], axis=-1) * xp.expand_dims(w[0], axis=0),
    "eye": lambda xp, x, w: x @ xp.eye(5, 4, k=1),
    "full": lambda xp, x, w: xp.full(x.shape, 2.5),
    "full_like": lambda xp, x, w: xp.full_like(x, 3),
    "linspace": lambda xp, x, w: x * xp.linspace(0, 1, 5, endpoint=False),
    "matmul": lambda xp, x, w: xp.matmul(x, w[0]) + w[1] @ w[2] + (x @ (w.T @ w)) @ np.ones(5),
    "matrix_transpose": lambda xp, x, w: xp.matrix_transpose(w) + w.mT,
    "ones": lambda xp, x, w: xp.ones((x.shape[0], 2), dtype=xp.int32),
    "ones_like": lambda xp, x, w: xp.ones_like(x[:, 0]),
    "prod": lambda xp, x, w: xp.prod(x, axis=1) + xp.prod(w),
    "reshape": lambda xp, x, w: xp.reshape(x[:, 0], (-1, 1)) + xp.reshape(w[:, :1], (-1,)),
    "squeeze": lambda xp, x, w: xp.squeeze(x[:, 2:3], axis=1),
    "stack": lambda xp, x, w: xp.stack([x[:, 3], x[:, 0]], axis=1) @ xp.stack([w[0], w[2]]),
    "take": lambda xp, x, w: xp.take(w, xp.argmax(x, axis=1) - 2, axis=0)[:, [4, -1, 0]],
    "take_along_axis": lambda xp, x, w: xp.take_along_axis(x, xp.argmin(x, 1)[:, None] - 5, axis=1),
    "vecdot": lambda xp, x, w: xp.vecdot(x, w[1]),
    "where": lambda xp, x, w: xp.where(x > 0, 1.0, w[0]),
    "zeros": lambda xp, x, w: xp.zeros(4),
    "zeros_like": lambda xp, x, w: xp.zeros_like(x),
    "operators": lambda xp, x, w: (1 - x) / (2 + abs(+x)) + 2**-x + x**3 + x**-2 + x**0,
    "reflected": lambda xp, x, w: (np.ones(5) + x) % 0.7 + 3 // x + (1 << xp.argmax(x, 1))[:, None],
    "square reshape": lambda xp, x, w: x[:, :1] * xp.reshape(w[:2, :2], (-1, 2))[1, :],
    "captured shapes": lambda xp, x, w: (
        xp.broadcast_to(np.arange(5.0), x.shape)
        + xp.reshape(np.arange(5.0), (1, -1)) * xp.squeeze(np.eye(5)[:1], axis=0)
    ),
    "captured table": lambda xp, x, w: xp.take_along_axis(
        np.arange(5.0)[None, :] ** 2, xp.argmax(x, axis=1)[:, None], axis=1
    ),
    "product of integers": lambda xp, x, w: xp.prod(xp.astype(x > 0, xp.int32) + 999, axis=1),
    "remainder by infinity": lambda xp, x, w: x % math.inf,
    "slices": lambda xp, x, w: x[..., ::-2] + w[::-1, -1] + x[:, None, 0] + w[None, 1, 2:],
    "masks": lambda xp, x, w: x[:, np.array([True, False, True, False, False])],
}


def test_every_function_is_tested():
    own = {
        name
        for name, f in vars(namespace).items()
        if callable(f) and name[0] != "_" and hasattr(np, name) and f is not getattr(np, name)
    }
    lists = UNARY, BINARY, BITWISE, SHIFTS, DIVISIONS, ORDERING, SUMMING, OTHERS, ["bitwise_invert"]
    assert own - set(itertools.chain(*lists)) == {"logaddexp"}


def check(names, *batches, compiled, rtol=0.0, **options):
    def every(xp, *given):
        return [getattr(xp, name)(*given, **options) for name in names]

    with np.errstate(all="ignore"):
        expected = every(np, *batches)
    found = run_recorded(every, *batches, compiled=compiled)
    for name, mine, numpys in zip(names, found, map(np.asarray, expected), strict=True):
        if numpys.dtype.kind == "f":
            tiny = np.finfo(numpys.dtype).tiny
            np.testing.assert_allclose(mine, numpys, rtol, tiny, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(mine, numpys, err_msg=name, strict=True)


def pairs(values, dtype, others=None):
    return np.meshgrid(np.array(values, dtype), np.array(others or values, dtype))


def test_unary_functions(compile, dtype):
    x = np.array(NUMBERS, dtype).reshape(3, -1)
    check(UNARY, x, compiled=compile, rtol=6 * np.finfo(dtype).eps)


def test_binary_functions(compile, dtype):
    check(BINARY, *pairs(NUMBERS, dtype), compiled=compile, rtol=6 * np.finfo(dtype).eps)


def test_logaddexp(compile, dtype):
    # Its terms cancel near a result of 0, so there the error is absolute.
    (a, b), eps = pairs(NUMBERS, dtype), np.finfo(dtype).eps
    found = run_recorded(lambda xp, a, b: xp.logaddexp(a, b), a, b, compiled=compile)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(found, np.logaddexp(a, b), 2 * eps, eps, strict=True)


def test_division_with_remainder(compile, dtype):
    a, b = pairs([-7.5, -3, 0, 0.25, 3, 100], dtype, [-2, -0.75, 0.5, 3])
    check(DIVISIONS, a, b, compiled=compile)


def test_a_remainder_is_never_negative(compile, dtype):
    found = run_recorded(lambda xp, x: x % 0.1, np.arange(1000, dtype=dtype) / 10, compiled=compile)
    assert found.min() >= 0 and found.max() <= np.array(0.1, dtype)


@pytest.mark.parametrize("kind", ["int32", "uint32", "int64"])
def test_integers(compile, kind):
    info = np.iinfo(kind)
    values = [info.min, info.min + 1, 0, 1, 2, 31, 1000, info.max // 3, info.max]
    a, b = pairs(values, kind)
    check(EXACT + BITWISE, a, b, compiled=compile)
    rounding = ["floor", "ceil", "round", "trunc"]
    check([*rounding, "abs", "negative", "sign", "bitwise_invert"], a, compiled=compile)
    check(SHIFTS, *pairs(values, kind, [0, 1, 31, 32, 63, 64, 200]), compiled=compile)
    check(DIVISIONS, *pairs(values[2:], kind, [2, 7, 1000003]), compiled=compile)
    for axis in (0, 1):
        check(ORDERING, a * b + a, compiled=compile, axis=axis)


def test_booleans(compile):
    a, b = pairs([False, True], bool)
    check(COMPARISONS + LOGICAL + BITWISE, a, b, compiled=compile)
    check([*ORDERING, "sum", "mean"], a & b, compiled=compile, axis=1)


def test_signed_with_unsigned_gives_int64(compile):
    check(["add", "less"], np.array([-1], "int32"), np.array([2**31], "uint32"), compiled=compile)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [0, -1, None])
def test_reductions(compile, axis, keepdims):
    x = np.random.default_rng(0).integers(0, 9, (70, 67)).astype(float)
    names = [n for n in ORDERING + SUMMING if axis is not None or not n.startswith("arg")]
    check(names, x, compiled=compile, rtol=1e-14, axis=axis, keepdims=keepdims)
    x[3, 66] = x[69, 0] = np.nan
    check(names, x, compiled=compile, rtol=1e-14, axis=axis, keepdims=keepdims)


@pytest.mark.parametrize("name", OTHERS)
def test_other_functions(name, compile):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((21, 5)), rng.standard_normal((3, 5))
    found = run_recorded(OTHERS[name], x, weights=[w], compiled=compile)
    np.testing.assert_allclose(1 * found, 1 * OTHERS[name](np, x, w), atol=1e-13, strict=True)


def test_an_index_out_of_range_gives_nan(compile):
    def look_up(xp, ids, table):
        return xp.take(table, ids)

    ids = np.array([0, -1, 3, -4, 2**62, -(2**63)])
    found = run_recorded(look_up, ids, weights=[np.arange(3.0)], compiled=compile)
    np.testing.assert_array_equal(found, [0, 2, *[np.nan] * 4])


def assign(xp, z):
    z[:, 0] = 1


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda xp, z: z if z > 0 else -z, r"Python `if`.*xp\.where"),
        (lambda xp, z: max(z, 0), r"`max`.*xp\.maximum"),
        (lambda xp, z: xp.sort(z), r"xp\.sort cannot be recorded.*elementwise"),
        (lambda xp, z: xp.arctan(z), r"xp\.arctan.*Did you mean xp\.atan"),
        (lambda xp, z: np.exp(z), r"NumPy.*xp\.exp"),
        (lambda xp, z: math.exp(z), r"`math`.*xp\.exp"),
        (lambda xp, z: z.sum(), r"no `\.sum`.*xp\.sum"),
        (lambda xp, z: len(z), r"len\(\).*\.shape"),
        (lambda xp, z: list(z), r"loop.*z\[:, i\]"),
        (assign, r"assigning.*xp\.where"),
        (lambda xp, z: z[z > 0], r"depends on the data.*xp\.where"),
        (lambda xp, z: z[0], r"picks rows.*xp\.take"),
        (lambda xp, z: xp.eye(4)[[0, 1], [1, 2]], r"two lists.*take_along_axis"),
        (lambda xp, z: z[:, [[0, 1]]], "flat list"),
        (lambda xp, z: z[:, :, None], r"two dimensions.*slices"),
        (lambda xp, z: xp.reshape(z, (-1, 2)), r"reshaping.*xp\.concat"),
        (lambda xp, z: xp.concat([z, z]), r"joining rows.*axis=1"),
        (lambda xp, z: xp.prod(z, axis=0), r"product over rows.*logarithms"),
        (lambda xp, z: xp.argmax(z), "needs an axis"),
        (lambda xp, z: z * 1j, "only real numbers"),
        (lambda xp, z: z & z, r"bitwise_and.*xp\.astype"),
        (lambda xp, z: xp.astype(z, np.float16), "float16.*use one of"),
        (lambda xp, z: xp.take(z, z[:, 0], axis=0), r"indices must be integers.*xp\.astype"),
    ],
)
def test_what_cannot_be_recorded_names_a_way_round(f, message):
    with pytest.raises(mlpcore.RecordingError, match=message):
        f(namespace, placeholder("z", (ROWS, 4), "float32"))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda xp, z: z + np.ones(3), "do not broadcast"),
        (lambda xp, z: z - xp.sum(z, axis=1), "keepdims=True"),
        (lambda xp, z: z @ np.ones((3, 3)), "cannot multiply"),
        (lambda xp, z: z.T, "keep rows first"),
        (lambda xp, z: xp.sum(z, axis=2), "no axis 2"),
        (lambda xp, z: z[:, 4:], "no column"),
        (lambda xp, z: xp.astype(z, xp.uint32) + -1, "does not fit in uint32"),
    ],
)
def test_wrong_shapes_and_values(f, message):
    with pytest.raises(ValueError, match=message):
        f(namespace, placeholder("z", (ROWS, 4), "float32"))


@pytest.mark.parametrize("axis", [-3, 2])
def test_a_new_axis_must_be_in_range(axis):
    with pytest.raises(ValueError, match="cannot gain an axis"):
        namespace.expand_dims(placeholder("z", (4,), "float32"), axis)
