"""Activations: `f(xp, z)`, with features along the last axis.

None overflows. Each splits its cases with `where`, so that its derivatives are right at 0 too.
"""

import math
from collections.abc import Callable

from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.formulas.special import erf, stop_gradient

ActivationFunction = Callable[..., Array]

BY_NAME: dict[str, ActivationFunction] = {}
ELEMENTWISE: dict[str, ActivationFunction] = {}
INITIALIZER: dict[str, str] = {}
"""What `init="auto"` gives the Linear layer before each activation."""


def _activation(
    init: str, mixes_features: bool = False
) -> Callable[[ActivationFunction], ActivationFunction]:
    def register(f: ActivationFunction) -> ActivationFunction:
        BY_NAME[f.__name__], INITIALIZER[f.__name__] = f, init
        if not mixes_features:
            ELEMENTWISE[f.__name__] = f
        return f

    return register


def _gated(xp: Namespace, z: Array, gate: Array) -> Array:
    """z · gate, for a gate that is exactly 0 far below zero. At −∞ this is 0, not NaN."""
    return xp.maximum(z, -1000) * gate


def below_largest(xp: Namespace, z: Array) -> Array:
    """z − max z, which has the same softmax, and whose exponential cannot overflow."""
    return z - stop_gradient(xp.max(z, axis=-1, keepdims=True))


@_activation(init="xavier_uniform")
def identity(xp: Namespace, z: Array) -> Array:
    """z"""
    return z


@_activation(init="he_normal")
def relu(xp: Namespace, z: Array) -> Array:
    """max(z, 0)"""
    return xp.maximum(z, 0)


@_activation(init="he_normal")
def leaky_relu(xp: Namespace, z: Array, slope: float = 0.01) -> Array:
    """z above 0, else slope · z"""
    return xp.where(z > 0, z, slope * z)


@_activation(init="he_normal")
def elu(xp: Namespace, z: Array, alpha: float = 1.0) -> Array:
    """z above 0, else α (eᶻ − 1)"""
    return xp.where(z > 0, z, alpha * xp.expm1(xp.where(z > 0, 0, z)))


@_activation(init="lecun_normal")
def selu(xp: Namespace, z: Array) -> Array:
    """An elu, scaled so that mean 0 and variance 1 carry through a layer"""
    return 1.0507009873554805 * elu(xp, z, alpha=1.6732632423543772)


@_activation(init="he_normal")
def gelu(xp: Namespace, z: Array) -> Array:
    """z Φ(z), where Φ is the normal distribution function"""
    return _gated(xp, z, 0.5 + 0.5 * erf(xp, z * math.sqrt(0.5)))


@_activation(init="he_normal")
def gelu_tanh(xp: Namespace, z: Array) -> Array:
    """z (1 + tanh(√(2/π) (z + 0.044715 z³))) / 2"""
    near = xp.clip(z, -10, 10)  # where the tanh is already ±1
    inner = math.sqrt(2 / math.pi) * near * (1 + 0.044715 * near * near)
    return _gated(xp, z, 0.5 + 0.5 * xp.tanh(inner))


@_activation(init="he_normal")
def silu(xp: Namespace, z: Array) -> Array:
    """z · sigmoid(z)"""
    return _gated(xp, z, sigmoid(xp, z))


@_activation(init="he_normal")
def mish(xp: Namespace, z: Array) -> Array:
    """z · tanh(softplus(z)), which needs only one exponential"""
    e = xp.exp(xp.minimum(z, 20))
    grown = e * (e + 2)
    return _gated(xp, z, grown / (grown + 2))


@_activation(init="he_normal")
def softplus(xp: Namespace, z: Array) -> Array:
    """log(1 + eᶻ)"""
    return xp.where(z > 0, z, 0) + xp.log1p(xp.exp(xp.where(z > 0, -z, z)))


@_activation(init="xavier_uniform")
def sigmoid(xp: Namespace, z: Array) -> Array:
    """1 / (1 + e⁻ᶻ)"""
    e = xp.exp(xp.where(z > 0, -z, z))
    return xp.where(z > 0, 1, e) / (1 + e)


@_activation(init="xavier_uniform")
def tanh(xp: Namespace, z: Array) -> Array:
    """tanh z"""
    return xp.tanh(z)


@_activation(init="siren")
def sin(xp: Namespace, z: Array) -> Array:
    """sin z"""
    return xp.sin(z)


@_activation(init="xavier_uniform", mixes_features=True)
def softmax(xp: Namespace, z: Array) -> Array:
    """eᶻ / Σ eᶻ"""
    e = xp.exp(below_largest(xp, z))
    return e / xp.sum(e, axis=-1, keepdims=True)


@_activation(init="xavier_uniform", mixes_features=True)
def log_softmax(xp: Namespace, z: Array) -> Array:
    """z − log Σ eᶻ"""
    shifted = below_largest(xp, z)
    e = xp.exp(shifted)
    # The largest term is 1. Summed apart from it, small terms keep their digits.
    ones = xp.astype(shifted == 0, e.dtype)
    others = xp.sum(e - ones, axis=-1, keepdims=True)
    return shifted - xp.log1p(others + (xp.sum(ones, axis=-1, keepdims=True) - 1))
