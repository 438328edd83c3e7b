"""The recording `xp`: the part of the Array API that can be compiled, in terms of primitives."""

import builtins
import difflib
import functools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from mlpcore.backends.graph import primitives as _prim
from mlpcore.backends.graph import recorded as _rec
from mlpcore.backends.graph.nodes import Axis, Rows
from mlpcore.backends.graph.recorded import Recorded, RecordingError, apply, lift

Axes = int | tuple[int, ...] | None

e, pi, inf, nan, newaxis = math.e, math.pi, math.inf, math.nan, None
bool, uint32, int32, int64, float32, float64 = map(np.dtype, _prim.DTYPES)
finfo, iinfo, isdtype = np.finfo, np.iinfo, np.isdtype


def __getattr__(name: str) -> NoReturn:
    known = [key for key, value in globals().items() if callable(value) and key.islower()]
    nearest = difflib.get_close_matches(name, [key for key in known if key[0] != "_"], 1)
    raise _rec.UnknownOperationError(
        f"xp.{name} cannot be recorded. "
        + (f"Did you mean xp.{nearest[0]}? Otherwise write" if nearest else "Write")
        + " it with the Array API's elementwise functions, where, clip, reductions, argmax, "
        "matmul, concat, slicing, take and take_along_axis"
    )


def _primitive(op: str) -> Callable[..., Recorded]:
    return partial(apply, op)


add, subtract, multiply, divide = map(_primitive, ("add", "subtract", "multiply", "divide"))
negative, abs, sqrt, copysign = map(_primitive, ("negative", "abs", "sqrt", "copysign"))
exp, expm1, log, log1p = map(_primitive, ("exp", "expm1", "log", "log1p"))
tanh, sin, cos, atan2 = map(_primitive, ("tanh", "sin", "cos", "atan2"))
floor, round, maximum, minimum = map(_primitive, ("floor", "round", "maximum", "minimum"))
less, less_equal, equal, where = map(_primitive, ("less", "less_equal", "equal", "where"))
bitwise_and = _primitive("bitwise_and")
bitwise_or = _primitive("bitwise_or")
bitwise_xor = _primitive("bitwise_xor")
bitwise_left_shift = _primitive("bitwise_left_shift")
bitwise_right_shift = _primitive("bitwise_right_shift")
# Beyond the standard: `formulas.erf` and `stop_gradient` serve every namespace.
erf, stop_gradient = _primitive("erf"), _primitive("stop_gradient")


# Elementwise functions that are not primitives.


def positive(x: Any) -> Recorded:
    return lift(x)


def greater(a: Any, b: Any) -> Recorded:
    return less(b, a)


def greater_equal(a: Any, b: Any) -> Recorded:
    return less_equal(b, a)


def not_equal(a: Any, b: Any) -> Recorded:
    return ~equal(a, b)


def bitwise_invert(x: Recorded) -> Recorded:
    return ~x


def _logical(op: str) -> Callable[[Any, Any], Recorded]:
    return lambda a, b: apply(op, lift(a, "bool"), lift(b, "bool"))


logical_and, logical_or, logical_xor = map(_logical, ("bitwise_and", "bitwise_or", "bitwise_xor"))


def logical_not(x: Recorded) -> Recorded:
    return ~lift(x, "bool")


def isnan(x: Recorded) -> Recorded:
    return x != x


def isinf(x: Recorded) -> Recorded:
    return abs(x) == inf


def isfinite(x: Recorded) -> Recorded:
    return abs(x) < inf


def signbit(x: Recorded) -> Recorded:
    return copysign(1.0, x) < 0


def sign(x: Recorded) -> Recorded:
    one = lift(1, lift(x).node.dtype)
    return where(x > 0, one, where(x < 0, -one, stop_gradient(x)))


def ceil(x: Recorded) -> Recorded:
    return -floor(-x)


def trunc(x: Recorded) -> Recorded:
    return where(x < 0, ceil(x), floor(x))


def floor_divide(a: Any, b: Any) -> Recorded:
    dtype = _rec.common_dtype(a, b)
    quotient = lift(floor(divide(a, b)), dtype)
    if dtype == "int64":  # it has more digits than the float64 that it was divided in
        quotient = quotient + lift(floor(divide(subtract(a, quotient * b), b)), dtype)
    return quotient


def remainder(a: Any, b: Any) -> Recorded:
    left = subtract(a, floor_divide(a, b) * b)
    # A quotient that was rounded up leaves the wrong sign.
    return where(where(less(b, 0), left > 0, left < 0), left + b, left)


def square(x: Any) -> Recorded:
    return multiply(x, x)


def reciprocal(x: Any) -> Recorded:
    return divide(1.0, x)


def clip(x: Recorded, min: Any = None, max: Any = None) -> Recorded:
    # With `x` second, its slope on a bound is 1.
    x = x if min is None else maximum(min, x)
    return x if max is None else minimum(max, x)


def pow(x: Any, exponent: Any) -> Recorded:
    if isinstance(exponent, int | float) and (exponent == 0.5 or exponent in range(-16, 17)):
        if exponent < 0:
            return reciprocal(pow(x, -exponent))
        if exponent < 2:
            return sqrt(x) if exponent == 0.5 else lift(x) if exponent else ones_like(lift(x))
        even = square(pow(x, exponent // 2))
        return multiply(even, x) if exponent % 2 else even
    return apply("pow", x, exponent)


def log2(x: Any) -> Recorded:
    return log(x) / math.log(2)


def log10(x: Any) -> Recorded:
    return log(x) / math.log(10)


def logaddexp(a: Any, b: Any) -> Recorded:
    high, low = where(less(a, b), b, a), where(less(a, b), a, b)
    return high + log1p(exp(where(isinf(high) & ~isnan(low), -inf, low - high)))


def hypot(a: Any, b: Any) -> Recorded:
    a, b = (lift(x, _rec.common_dtype(a, b)) for x in (a, b))
    largest = stop_gradient(maximum(abs(a), abs(b)))
    scale = where((largest > 0) & (largest < inf), largest, 1.0)
    return where(isinf(a) | isinf(b), inf, scale * sqrt(square(a / scale) + square(b / scale)))


def tan(x: Any) -> Recorded:
    return sin(x) / cos(x)


def atan(x: Any) -> Recorded:
    return atan2(x, 1.0)


def asin(x: Recorded) -> Recorded:
    return atan2(x, sqrt((1 - x) * (1 + x)))


def acos(x: Recorded) -> Recorded:
    return atan2(sqrt((1 - x) * (1 + x)), x)


def sinh(x: Recorded) -> Recorded:
    half = x / 2
    return (expm1(half) - expm1(-half)) * (0.5 * (exp(half) + exp(-half)))


def cosh(x: Recorded) -> Recorded:
    up, down = exp(x / 2), exp(-x / 2)
    return 0.5 * up * up + 0.5 * down * down


def asinh(x: Recorded) -> Recorded:
    size = where(x < 0, -x, x)
    root = hypot(size, 1.0)
    far = log1p(size) + log((0.5 * size + 0.5 * root) / (0.5 + 0.5 * size))
    near = where(size < 1, size, 0.0)
    result = where(size < 1, log1p(near + near * near / (1 + root)), where(isinf(x), size, far))
    return where(x < 0, -result, result)


def acosh(x: Recorded) -> Recorded:
    return 2 * asinh(sqrt((x - 1) / 2))


def atanh(x: Recorded) -> Recorded:
    return 0.5 * (log1p(x) - log1p(-x))


# Making arrays.


@functools.cache
def _name(dtype: Any) -> str:
    name: str = np.dtype(dtype).name
    if name not in _prim.DTYPES:
        raise RecordingError(f"dtype {name} cannot be recorded: use one of {_prim.DTYPES}")
    return name


def asarray(value: Any, dtype: Any = None, device: None = None, copy: Any = None) -> Recorded:
    return lift(value, None if dtype is None else _name(dtype))


def astype(x: Recorded, dtype: Any, copy: Any = True) -> Recorded:
    return lift(x, _name(dtype))


def arange(*bounds: Any, dtype: Any = None, device: None = None) -> Recorded:
    if len(bounds) == 1 and isinstance(bounds[0], Rows):
        return astype(Recorded(_prim.row_index(bounds[0]), 1), dtype or int64)
    return asarray(np.arange(*bounds), dtype)


def linspace(*bounds: Any, dtype: Any = None, device: None = None, **options: Any) -> Recorded:
    return asarray(np.linspace(*bounds, **options), dtype)


def eye(*shape: int, k: int = 0, dtype: Any = None, device: None = None) -> Recorded:
    return asarray(np.eye(shape[0], shape[-1], k), dtype)


def broadcast_to(x: Recorded, shape: Axis | Sequence[Axis]) -> Recorded:
    shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if len(shape) == 2 and x.ndim == 1:
        x = x[None, :]
    return Recorded(_prim.broadcast(x.node, _rec.matrix_shape(shape)), len(shape))


def full(shape: Any, fill_value: Any, dtype: Any = None, device: None = None) -> Recorded:
    return broadcast_to(asarray(fill_value, dtype), shape)


def full_like(x: Recorded, fill_value: Any, dtype: Any = None, device: None = None) -> Recorded:
    return full(x.shape, fill_value, dtype or x.dtype)


zeros, ones = partial(full, fill_value=0.0), partial(full, fill_value=1.0)
zeros_like, ones_like = partial(full_like, fill_value=0), partial(full_like, fill_value=1)


# Reductions.


def _widened(x: Recorded) -> Recorded:
    """Only floats and int64 are reduced."""
    return x if x.node.dtype in _prim.FLOATS else astype(x, int64)


def sum(x: Recorded, axis: Axes = None, dtype: Any = None, keepdims: Any = False) -> Recorded:
    x = asarray(x, dtype)
    total = _rec.reduction("sum", _widened(x), axis, keepdims)
    return total if dtype is None else astype(total, dtype)


def max(x: Recorded, axis: Axes = None, keepdims: Any = False) -> Recorded:
    x = lift(x)
    return astype(_rec.reduction("max", _widened(x), axis, keepdims), x.dtype)


def _reversed(x: Recorded) -> Recorded:
    """Values in the opposite order. Negating would fail on unsigned and on the lowest integers."""
    x = lift(x)
    return -x if x.node.dtype in _prim.FLOATS else ~x


def min(x: Recorded, axis: Axes = None, keepdims: Any = False) -> Recorded:
    return _reversed(max(_reversed(x), axis, keepdims))


def any(x: Recorded, axis: Axes = None, keepdims: Any = False) -> Recorded:
    return max(astype(astype(x, bool), float32), axis, keepdims) > 0


def all(x: Recorded, axis: Axes = None, keepdims: Any = False) -> Recorded:
    return ~any(logical_not(x), axis, keepdims)


def count_nonzero(x: Recorded, axis: Axes = None, keepdims: Any = False) -> Recorded:
    return sum(astype(x, bool), axis, keepdims=keepdims)


def prod(x: Recorded, axis: Axes = None, keepdims: Any = False) -> Recorded:
    x = lift(x)
    for position in _rec.axes_of(x, axis):
        while (length := x.shape[position]) != 1:
            if isinstance(length, Rows):
                raise RecordingError("a product over rows cannot be recorded: sum logarithms")
            half = length // 2
            parts = slice(half), slice(half, 2 * half)
            pairs = multiply(*(_rec.select(x, position, part) for part in parts))
            x = concat([pairs, _rec.select(x, position, -1)], position) if length % 2 else pairs
    return sum(x, axis, keepdims=keepdims)


def _count(x: Recorded, axis: Axes) -> Any:
    x = lift(x)
    dtype = x.node.dtype if x.node.dtype in _prim.FLOATS else "float64"
    lengths = [x.shape[a] for a in _rec.axes_of(x, axis)]
    return math.prod(lift(n, dtype) if isinstance(n, Rows) else n for n in lengths)


def mean(x: Recorded, axis: Axes = None, keepdims: Any = False) -> Recorded:
    return divide(sum(x, axis, keepdims=keepdims), _count(x, axis))


def var(x: Recorded, axis: Axes = None, correction: float = 0, keepdims: Any = False) -> Recorded:
    squares = square(x - mean(x, axis, keepdims=True))
    return divide(sum(squares, axis, keepdims=keepdims), _count(x, axis) - correction)


def std(x: Recorded, axis: Axes = None, correction: float = 0, keepdims: Any = False) -> Recorded:
    return sqrt(var(x, axis, correction, keepdims))


def _one_axis(x: Recorded, axis: int | None, operation: str) -> int:
    if axis is None and x.ndim != 1:
        raise RecordingError(f"xp.{operation} of a matrix needs an axis")
    return _rec.axes_of(x, axis)[0]


def _positions(x: Recorded, axis: int) -> Recorded:
    """Each element's position along an axis, in a shape that broadcasts against `x`."""
    if _rec.matrix_axis(x, axis) == 0:
        return Recorded(_prim.row_index(x.node.rows), x.ndim)
    return Recorded(_prim.column_index(x.node.width), x.ndim)


def argmax(x: Recorded, axis: int | None = None, keepdims: Any = False) -> Recorded:
    x = lift(x)
    axis = _one_axis(x, axis, "argmax")
    best = (x == max(x, axis, keepdims=True)) | isnan(x)
    return min(where(best, astype(_positions(x, axis), int64), x.shape[axis]), axis, keepdims)


def argmin(x: Recorded, axis: int | None = None, keepdims: Any = False) -> Recorded:
    return argmax(_reversed(x), axis, keepdims)


# Products, and moving elements.


def matmul(a: Any, b: Any) -> Recorded:
    dtype = _rec.common_dtype(a, b)
    a, b = lift(a, dtype), lift(b, dtype)
    if dtype not in _prim.FLOATS or 0 in (a.ndim, b.ndim):
        raise RecordingError("xp.matmul needs vectors or matrices of floats")
    left = a if a.ndim == 2 else a[None, :]
    product = _prim.matmul("nn", left.node, (b if b.ndim == 2 else b[:, None]).node)
    return _rec.with_shape(product, a.shape[:-1] + b.shape[1:])


def vecdot(a: Any, b: Any, axis: int = -1) -> Recorded:
    return sum(multiply(a, b), axis)


def matrix_transpose(x: Recorded) -> Recorded:
    return x.T


def reshape(x: Recorded, shape: Sequence[Axis]) -> Recorded:
    rest = [n for n in x.shape if n != 1 and n not in shape] or [1]
    return _rec.with_shape(x.node, tuple(rest[0] if n == -1 else n for n in shape))


def expand_dims(x: Recorded, axis: int = 0) -> Recorded:
    return x[(slice(None),) * (axis % (x.ndim + 1)) + (None,)]


def squeeze(x: Recorded, axis: int | tuple[int, ...]) -> Recorded:
    gone = _rec.axes_of(x, axis)
    return _rec.with_shape(x.node, tuple(n for a, n in enumerate(x.shape) if a not in gone))


def concat(arrays: Sequence[Any], axis: int = 0) -> Recorded:
    dtype = _rec.common_dtype(*arrays)
    parts = [lift(x, dtype) for x in arrays]
    first = parts[0]
    if builtins.any(part.ndim != first.ndim for part in parts):
        raise ValueError(f"cannot join arrays of shapes {[part.shape for part in parts]}")
    if _rec.matrix_axis(first, _one_axis(first, axis, "concat")) == 1:
        return Recorded(_prim.concat([part.node for part in parts]), first.ndim)
    if builtins.any(isinstance(part.node.rows, Rows) for part in parts):
        raise RecordingError("joining rows cannot be recorded: for columns, pass axis=1")
    return concat([part.T for part in parts], 1).T


def stack(arrays: Sequence[Recorded], axis: int = 0) -> Recorded:
    return concat([expand_dims(lift(x), axis) for x in arrays], axis)


def _wrapped(index: Recorded, length: Axis) -> tuple[Recorded, Recorded]:
    """An index with negative values counted from the end, and whether it is in range."""
    if index.node.dtype in (*_prim.FLOATS, "bool"):
        raise RecordingError("indices must be integers: convert them with xp.astype(i, xp.int64)")
    index = where(index < 0, index + length, index)
    return index, (index >= 0) & (index < length)


def _marked(taken: Recorded, valid: Recorded) -> Recorded:
    # Compiled code cannot raise, so an index out of range shows as NaN.
    return where(valid, taken, nan) if taken.node.dtype in _prim.FLOATS else taken


def take(x: Any, indices: Any, axis: int | None = None) -> Recorded:
    x, indices = lift(x), lift(indices)
    axis = _one_axis(x, axis, "take")
    if indices.ndim != 1:
        raise ValueError(f"xp.take needs a vector of indices, not shape {indices.shape}")
    if indices.node.op == "array":
        return _rec.select(x, axis, _prim.array_value(indices.node)[0])
    if axis == 1:
        return take_along_axis(x, indices[None, :], axis=1)
    index, valid = _wrapped(indices[:, None], x.shape[0])
    table = x if x.ndim == 2 else x[:, None]
    taken = _marked(Recorded(_prim.gather(table.node, index.node)), valid)
    return taken if x.ndim == 2 else taken[:, 0]


def take_along_axis(x: Recorded, indices: Any, axis: int = -1) -> Recorded:
    indices = lift(indices)
    if x.ndim == 1:
        return take(x, indices)
    if _one_axis(x, axis, "take_along_axis") == 0:
        return take_along_axis(x.T, indices.T).T
    index, valid = _wrapped(indices, x.shape[1])
    picks = [_positions(x, 1) == index[:, i : i + 1] for i in range(index.node.width)]
    taken = concat([sum(where(pick, x, 0), 1, keepdims=True) for pick in picks], 1)
    return _marked(astype(taken, x.dtype), valid)
