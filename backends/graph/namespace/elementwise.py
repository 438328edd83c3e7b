"""Elementwise functions: the primitives, then those that are written with them."""

import math
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from mlpcore.backends.graph.namespace.creation import ones_like
from mlpcore.backends.graph.recorded import Recorded, apply, common_dtype, lift

__all__ = [
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "ceil", "clip", "copysign", "cos", "cosh", "divide", "equal", "erf", "exp", "expm1", "floor",
    "floor_divide", "greater", "greater_equal", "hypot", "isfinite", "isinf", "isnan", "less",
    "less_equal", "log", "log1p", "log2", "log10", "logaddexp", "logical_and", "logical_not",
    "logical_or", "logical_xor", "maximum", "minimum", "multiply", "negative", "not_equal",
    "positive", "pow", "reciprocal", "remainder", "round", "sign", "signbit", "sin", "sinh", "sqrt",
    "square", "stop_gradient", "subtract", "tan", "tanh", "trunc", "where",
]  # fmt: skip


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
    dtype = common_dtype(a, b)
    quotient = lift(floor(divide(a, b)), dtype)
    if dtype == "int64":  # it has more digits than the float64 that it was divided in
        quotient = quotient + lift(floor(divide(subtract(a, quotient * b), b)), dtype)
    return quotient


def remainder(a: Any, b: Any) -> Recorded:
    quotient = floor_divide(a, b)
    left = subtract(a, where(quotient == 0, 0, quotient * b))  # `b` may be infinite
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
    a, b = (lift(x, common_dtype(a, b)) for x in (a, b))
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
