"""What the steps of an `Expression` can do: `f(xp, *operands)`, by name.

An operand is a matrix of rows, a weight or a number. A comparison gives 0 or 1.
"""

from collections.abc import Callable

from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.formulas import activations, connections, norms
from mlpcore.formulas.special import erf, stop_gradient

Operation = Callable[..., Array]


def _standard(name: str) -> Operation:
    return lambda xp, *operands: getattr(xp, name)(*operands)


def _comparison(name: str) -> Operation:
    def compare(xp: Namespace, a: Array, b: Array) -> Array:
        dtype = (b if isinstance(a, float) else a).dtype
        return xp.astype(getattr(xp, name)(a, b), dtype)

    return compare


def _reduction(name: str) -> Operation:
    return lambda xp, h: getattr(xp, name)(h, axis=-1, keepdims=True)


def _where(xp: Namespace, condition: Array, yes: Array, no: Array) -> Array:
    yes = xp.asarray(yes, dtype=condition.dtype) if isinstance(yes, float) else yes
    return xp.where(condition != 0, yes, no)


def _batch_norm(xp: Namespace, h: Array, *operands: Array) -> Array:
    gamma, beta, mean, variance, _count, eps = operands
    return norms.batch_norm(xp, h, gamma, beta, mean, variance, eps)


_ARITHMETIC = "add", "subtract", "multiply", "divide", "pow", "maximum", "minimum", "clip"
_UNARY = "negative", "abs", "sqrt", "reciprocal", "exp", "expm1", "log", "log1p", "cos"
_COMPARISONS = "greater", "greater_equal", "less", "less_equal", "equal", "not_equal"

ELEMENTWISE: dict[str, Operation] = {
    **activations.ELEMENTWISE,
    **{name: _standard(name) for name in (*_ARITHMETIC, *_UNARY)},
    **{name: _comparison(name) for name in _COMPARISONS},
    "erf": erf,
    "log_sigmoid": lambda xp, z: -activations.softplus(xp, -z),
    "where": _where,
}
REDUCTIONS = {name: _reduction(name) for name in ("sum", "mean", "max")}

BY_NAME: dict[str, Operation] = {
    **ELEMENTWISE,
    **REDUCTIONS,
    **activations.BY_NAME,
    "linear": connections.linear,
    "layer_norm": norms.layer_norm,
    "rms_norm": norms.rms_norm,
    "batch_norm": _batch_norm,
    "dropout": lambda xp, h, p: h,
    "stop_gradient": lambda xp, h: stop_gradient(h),
    "concat": lambda xp, *parts: xp.concat(parts, axis=1),
    "columns": lambda xp, h, start, stop: h[:, int(start) : int(stop)],
}
