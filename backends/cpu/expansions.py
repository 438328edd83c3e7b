"""Transcendental functions from arithmetic and bit operations: LLVM has no vector library here."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from mlpcore.backends.graph import expansions
from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph.expansions import polynomial
from mlpcore.backends.graph.fusion import fuse_multiply_add
from mlpcore.backends.graph.nodes import Node, node
from mlpcore.backends.graph.recorded import Recorded, placeholder

# Above this size the reduction of an angle runs out of digits, and the C library takes over.
LARGEST_ANGLE = 2.0**22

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


def _two_to(n: Recorded) -> Recorded:
    """2ⁿ for a whole n in the normal range: adding 2^mantissa leaves n in the low bits."""
    info = np.finfo(n.dtype)
    biased = n + float(2**info.nmant + info.maxexp - 1)
    return _reinterpret(_reinterpret(biased) << info.nmant)


def _exp_parts(x: Recorded, low: float, high: float) -> tuple[Recorded, Recorded]:
    """n and q such that eˣ = 2ⁿ (1 + q), with x held between two bounds."""
    x = xp.minimum(xp.maximum(x, low), high)
    n = xp.round(x * (1 / math.log(2)))
    for piece in _pieces(_LN2, 40 if _double(x) else 15, 2):
        x = x - n * piece
    series = [1 / math.factorial(k) for k in range(2, 14 if _double(x) else 8)]
    return n, x + x * x * polynomial(x, series)


def exp(x: Recorded) -> Recorded:
    n, q = _exp_parts(x, *_EXP_RANGE[x.node.dtype])
    # Two factors reach the subnormal numbers and infinity.
    half = xp.floor(0.5 * n)
    scale = _two_to(half)
    return (scale + scale * q) * _two_to(n - half)


def _exp_by_scaling(x: Recorded) -> Recorded:
    """For a processor with an instruction for y · 2ⁿ."""
    n, q = _exp_parts(x, *_EXP_RANGE[x.node.dtype])
    return Recorded(node("scale", ((1 + q).node, n.node), x.node.shape, x.node.dtype))


def expm1(x: Recorded) -> Recorded:
    n, q = _exp_parts(x, -40, _EXP_RANGE[x.node.dtype][1])
    half = _two_to(n - 1)
    return xp.copysign(xp.where(n == 0, q, 2 * (half * q + (half - 0.5))), x)


def tanh(x: Recorded) -> Recorded:
    n, q = _exp_parts(2 * xp.abs(x), 0, 40)
    scale = _two_to(n)
    grown = scale * q + (scale - 1)
    return xp.copysign(grown / (grown + 2), x)


def log(x: Recorded) -> Recorded:
    info = np.finfo(x.dtype)
    subnormal = x < float(info.tiny)
    bits = _reinterpret(xp.where(subnormal, x * 2.0**info.nmant, x))
    # x = 2ⁿ m, with m between √½ and √2.
    root_half = np.sqrt(x.dtype.type(0.5)).view(bits.dtype).item()
    exponent = (bits - root_half) >> info.nmant
    f = _reinterpret(bits - (exponent << info.nmant)) - 1
    n = xp.astype(xp.astype(exponent, xp.int32), x.dtype) - xp.where(subnormal, info.nmant, 0 * f)
    s = f / (2 + f)
    series = polynomial(s * s, [2 / k for k in range(3, 23 if _double(x) else 11, 2)])
    high, low = _pieces(_LN2, 40 if _double(x) else 15, 2)
    result = n * high + (f - s * (f - s * s * series) + n * low)
    unusual = xp.where(x == 0, -math.inf, xp.where(x < 0, math.nan, x))
    return xp.where((x > 0) & (x < math.inf), result, unusual)


def log1p(x: Recorded) -> Recorded:
    whole = 1 + x
    lost = xp.where((whole > 0) & (whole < math.inf), (x - (whole - 1)) / whole, 0)
    return xp.copysign(log(whole) + lost, x)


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
