"""Transcendental functions from arithmetic and bit operations: LLVM has no vector library here."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import cast

import numpy as np

from mlpcore.backends.graph import expansions
from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph.expansions import polynomial
from mlpcore.backends.graph.fusion import fuse_multiply_add
from mlpcore.backends.graph.nodes import Node, node
from mlpcore.backends.graph.recorded import Recorded, placeholder

# Above this size the reduction of an angle runs out of digits, and the C library takes over.
LARGEST_ANGLE = 2.0**22

_LONG_SERIES = 10
# Beyond these, eˣ is 0 or infinite.
_EXP_RANGE = {"float32": (-104, 89), "float64": (-746, 710)}
_LN2 = Fraction(0xB17217F7D1CF79ABC9E3B39803F2F6AF, 1 << 128)
_HALF_PI = Fraction(0x3243F6A8885A308D313198A2E03707344A4093822, 1 << 161)


def _pieces(constant: Fraction, bits: int, count: int) -> list[float]:
    """Floats that sum to `constant`, all but the last so short that their multiples are exact."""
    pieces = []
    for i in range(1, count):
        pieces.append(Fraction(math.floor(constant * 2 ** (bits * i)), 2 ** (bits * i)))
        constant -= pieces[-1]
    return [*map(float, pieces), float(constant)]


def _double(x: Recorded) -> bool:
    return x.node.dtype == "float64"


def _reinterpret(x: Recorded) -> Recorded:
    """The integer with a float's bits, or the reverse."""
    other = {"float32": "int32", "float64": "int64", "int32": "float32", "int64": "float64"}
    return Recorded(node("reinterpret", (x.node,), x.node.shape, other[x.node.dtype]))


def _series(x: Recorded, coefficients: list[float]) -> Recorded:
    """A long one is two chains, which hide each other's latency."""
    if len(coefficients) < _LONG_SERIES:
        return cast(Recorded, polynomial(x, coefficients))
    even, odd = (polynomial(x * x, coefficients[first::2]) for first in (0, 1))
    return cast(Recorded, even + x * odd)


def _nearest_whole(x: Recorded, bias: int) -> tuple[Recorded, Recorded]:
    """n, and an integer whose low bits are n + `bias`. A sum this large has no fraction."""
    offset = float(3 * 2 ** (np.finfo(x.dtype).nmant - 1) + bias)
    rounded = x + offset
    return rounded - offset, _reinterpret(rounded)


def _exp_parts(x: Recorded, low: float, high: float, bias: int) -> tuple[Recorded, ...]:
    """With x held between two bounds, eˣ = 2ⁿ (1 + q). Gives q, then n as `_nearest_whole` does."""
    x = xp.minimum(xp.maximum(x, low), high)
    n, biased = _nearest_whole(x * (1 / math.log(2)), bias)
    for piece in _pieces(_LN2, 40 if _double(x) else 15, 2):
        x = x - n * piece
    series = [1 / math.factorial(k) for k in range(2, 14 if _double(x) else 8)]
    return x + x * x * _series(x, series), n, biased


def exp(x: Recorded) -> Recorded:
    info = np.finfo(x.dtype)
    q, _, exponents = _exp_parts(x, *_EXP_RANGE[x.node.dtype], bias=2 * (info.maxexp - 1))
    # Two factors, each with half of n, reach the subnormal numbers and infinity.
    first = (exponents << (info.nmant - 1)) & _bits(math.inf, x)
    scale = _reinterpret(first)
    return (scale + scale * q) * _reinterpret((exponents << info.nmant) - first)


def _exp_by_scaling(x: Recorded) -> Recorded:
    """For a processor with an instruction for y · 2ⁿ."""
    q, n, _ = _exp_parts(x, *_EXP_RANGE[x.node.dtype], bias=0)
    return Recorded(node("scale", ((1 + q).node, n.node), x.node.shape, x.node.dtype))


def expm1(x: Recorded) -> Recorded:
    info = np.finfo(x.dtype)
    q, n, exponent = _exp_parts(x, -40, _EXP_RANGE[x.node.dtype][1], bias=info.maxexp - 2)
    half = _reinterpret(exponent << info.nmant)
    return xp.copysign(xp.where(n == 0, q, 2 * (half * q + (half - 0.5))), x)


def tanh(x: Recorded) -> Recorded:
    """With |x| = n ln √2 + r, e²ʳ is a Padé fraction, which shares the division that tanh needs."""
    info, order = np.finfo(x.dtype), 6 if _double(x) else 3
    size = xp.minimum(xp.abs(x), 20)
    n, exponent = _nearest_whole(size * (2 / math.log(2)), bias=info.maxexp - 2)
    r, half = size - n * (math.log(2) / 2), _reinterpret(exponent << info.nmant)
    terms = [2**k * math.comb(order, k) / math.perm(2 * order, k) for k in range(order + 1)]
    even, odd = polynomial(r * r, terms[::2]), r + r * (r * r) * polynomial(r * r, terms[3::2])
    grown = (half - 0.5) * (even + odd) + odd
    return xp.copysign(grown / (grown + (even - odd)), x)


def _bits(number: float, like: Recorded) -> int:
    return int(like.dtype.type(number).view(f"i{like.dtype.itemsize}"))


def _exponent(x: Recorded) -> tuple[Recorded, Recorded]:
    """n such that x / 2ⁿ is between √½ and √2, and what to take from x's bits to divide it so."""
    places = np.finfo(x.dtype).nmant
    above = _reinterpret(x) - _bits(math.sqrt(0.5), x)
    return xp.astype(xp.astype(above >> places, xp.int32), x.dtype), above & -(1 << places)


def _log_of_parts(x: Recorded, n: Recorded, f: Recorded) -> Recorded:
    """The logarithm of x, which is about 2ⁿ (1 + f) if it is positive and finite."""
    s = f / (2 + f)
    series = _series(s * s, [2 / k for k in range(3, 23 if _double(x) else 11, 2)])
    high, low = _pieces(_LN2, 40 if _double(x) else 15, 2)
    result = n * high + (f - s * (f - s * s * series) + n * low)
    unusual = xp.where(x == 0, -math.inf, xp.where(x < 0, math.nan, x))
    return xp.where((x > 0) & (x < math.inf), result, unusual)


def log(x: Recorded) -> Recorded:
    info = np.finfo(x.dtype)
    subnormal = x < float(info.tiny)
    normal = xp.where(subnormal, x * 2.0**info.nmant, x)
    n, shift = _exponent(normal)
    f = _reinterpret(_reinterpret(normal) - shift) - 1
    return _log_of_parts(x, xp.where(subnormal, n - info.nmant, n), f)


def log1p(x: Recorded) -> Recorded:
    n, shift = _exponent(whole := 1 + x)
    # x and 1 are scaled apart, so that small x keeps its digits. 2⁻ⁿ itself could be subnormal.
    one = 0.25 * _reinterpret(_bits(4, x) - shift)
    f = _reinterpret(_reinterpret(x) - shift) + (one - 1)
    return xp.copysign(_log_of_parts(whole, n, f), x)


def _sine(x: Recorded, quarter_turns: int) -> Recorded:
    """sin(x + quarter_turns · π/2)."""
    angle = xp.astype(x, xp.float64)
    n = xp.round(angle * (2 / math.pi))
    for piece in _pieces(_HALF_PI, 30, 4 if _double(x) else 2):
        angle = angle - n * piece
    r, quadrant = xp.astype(angle, x.dtype), xp.astype(n, x.dtype) + quarter_turns
    series = [(-1) ** (k // 2) / math.factorial(k) for k in range(19 if _double(x) else 11)]
    sine, cosine = r + r * (r * r) * polynomial(r * r, series[3::2]), polynomial(r * r, series[::2])
    quadrant = quadrant - 4 * xp.floor(0.25 * quadrant)
    size = xp.where((quadrant == 0) | (quadrant == 2), sine, cosine)
    return xp.where(quadrant < 2, size, -size)


EXPANSIONS: dict[str, Callable[[Recorded], Recorded]] = {
    "exp": exp,
    "expm1": expm1,
    "tanh": tanh,
    "log": log,
    "log1p": log1p,
    "sin": lambda x: xp.where(x == 0, x, _sine(x, 0)),
    "cos": lambda x: _sine(x, 1),
    "erf": lambda x: expansions.erf(xp, x),
}


@functools.cache
def expansion(op: str, dtype: str, can_scale: bool) -> Node:
    """The graph of one function of a single input."""
    expand = _exp_by_scaling if op == "exp" and can_scale else EXPANSIONS[op]
    return fuse_multiply_add({op: expand(placeholder("x", (1, 1), dtype)).node})[op]
