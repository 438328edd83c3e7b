"""float32 functions without branches.

CUDA's own branch on each element, so a thread that holds many works on one at a time.
"""

import functools
import math
from collections.abc import Callable

from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph.expansions import polynomial
from mlpcore.backends.graph.fusion import fuse_multiply_add
from mlpcore.backends.graph.nodes import Node, node
from mlpcore.backends.graph.recorded import Recorded, placeholder

# A minimax fit in x² of (tanh(x) − x) / x³, up to this size.
_TANH_NEAR = 0.625
_TANH_SERIES = (-0.3333328, 0.13331442, -0.053739715, 0.020639084, -0.0057049845)


def _estimate(instruction: str, *args: Recorded) -> Recorded:
    """PTX's, within two units in the last place. With "ftz", subnormal numbers count as zero."""
    return Recorded(node("estimate", tuple(x.node for x in args), (1, 1), "float32", instruction))


def _corrected(estimate: Recorded, residual: Recorded, slope: Recorded) -> Recorded:
    """One Newton step leaves barely over half a unit in the last place.

    At the ends of the range the slope or the residual is lost, and the estimate stays.
    """
    better = residual * slope + estimate
    return xp.where((residual != 0) & (xp.abs(better) < math.inf), better, estimate)


def divide(a: Recorded, b: Recorded) -> Recorded:
    quotient = _estimate("div.full", a, b)
    return _corrected(quotient, a - quotient * b, _estimate("rcp.approx.ftz", b))


def sqrt(x: Recorded) -> Recorded:
    root = _estimate("sqrt.approx", x)
    return _corrected(root, x - root * root, 0.5 * _estimate("rsqrt.approx.ftz", x))


def tanh(x: Recorded) -> Recorded:
    size, square = xp.abs(x), x * x
    near = size + size * (square * polynomial(square, _TANH_SERIES))
    grown = _estimate("ex2.approx.ftz", size * (2 / math.log(2)))
    far = 1 - 2 * _estimate("rcp.approx.ftz", grown + 1)
    return xp.copysign(xp.where(size < _TANH_NEAR, near, far), x)


EXPANSIONS: dict[str, Callable[..., Recorded]] = {"divide": divide, "sqrt": sqrt, "tanh": tanh}


@functools.cache
def expansion(op: str, count: int) -> Node:
    """The graph of a function, whose inputs are named by their positions."""
    inputs = (placeholder(str(position), (1, 1), "float32") for position in range(count))
    return fuse_multiply_add({op: EXPANSIONS[op](*inputs).node})[op]
