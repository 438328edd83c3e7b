"""Functions beyond the Array API, written in it."""

import math
from collections.abc import Sequence
from typing import Any

from mlpcore.backends.dispatch import Array, Namespace

# A weighted minimax fit from 0 to 4, lowest power first, of 8 (1 − ⁸√erfc(x)) / x − 1.
_ROOT_32 = (
    0.12837915, 0.55704343, 0.016707523, -0.05269742,
    -0.001518295, 0.004123144, -0.00071856444, 3.9471142e-05,
)  # fmt: skip
# The Taylor series, and a Chebyshev fit of erfc(x)·exp(x²) in (x − 2.5) / (x + 2.5) from 1 to 6.
_NEAR_64 = [2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(18)]
_FAR_64 = (
    0.21080636406114356, -0.3717367339489732, 0.251713193217456, -0.12503305237885554,
    0.0399225390747838, -0.0039937011641469865, -0.002642365927759658, 0.0008759154019168855,
    0.00022837955896605415, -0.00012887649615317198, -3.4172229273553035e-05,
    1.8609712314617464e-05, 7.484801178526281e-06, -2.2842173094341345e-06,
    -1.562525850774316e-06, 8.134380709229634e-08,
)  # fmt: skip


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def erf(xp: Namespace, x: Array) -> Array:
    """The error function, within four units in the last place."""
    of_size = _erf_64 if x.dtype == xp.float64 else _erf_32
    return xp.copysign(of_size(xp, xp.abs(x)), x)


def _erf_32(xp: Namespace, size: Array) -> Array:
    size = xp.minimum(size, 4.0)
    gap = size + size * polynomial(size, _ROOT_32)
    # Each round squares the root. It is held as a multiple of 1 − root, which keeps small values.
    for multiple in (8, 4, 2):
        gap = gap - gap * (0.5 / multiple) * gap
    return gap


def _erf_64(xp: Namespace, size: Array) -> Array:
    size = xp.minimum(size, 6.0)
    near = size * polynomial(size * size, _NEAR_64)
    tail = xp.exp(-size * size) * polynomial((size - 2.5) / (size + 2.5), _FAR_64)
    return xp.where(size < 1, near, 1 - tail)
