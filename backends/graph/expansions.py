"""Functions beyond the Array API, written in it."""

import math
from collections.abc import Sequence
from typing import Any

from mlpcore.backends.dispatch import Array, Namespace

# Weighted minimax fits, lowest power first. Below 1, erf(x) / x as a polynomial in x²;
# from 1 to 4, the sixteenth root of erfc(x) as a polynomial in x − 1.
_NEAR_32 = (1.12837911, -0.37612325, 0.112801798, -0.0267113, 0.00491753593, -0.000563135371)
_FAR_32 = (0.890831172, -0.146929115, -0.0348306149, 0.00478267204, 0.00154105027, -0.000278102787)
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
    if x.dtype == xp.float64:
        size = xp.minimum(xp.abs(x), 6.0)
        near = size * polynomial(size * size, _NEAR_64)
        tail = xp.exp(-size * size) * polynomial((size - 2.5) / (size + 2.5), _FAR_64)
    else:
        size = xp.minimum(xp.abs(x), 4.0)
        near = size * polynomial(size * size, _NEAR_32)
        tail = polynomial(size - 1, _FAR_32)
        for _ in range(4):
            tail = tail * tail
    return xp.copysign(xp.where(size < 1, near, 1 - tail), x)
