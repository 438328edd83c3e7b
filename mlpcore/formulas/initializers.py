"""Initializers: `f(xp, n_in, n_out, seed)` gives float64 weights of shape (n_out, n_in).

They draw on the host, so one seed gives the same weights in every library.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mlpcore.backends.dispatch import Array, Namespace

Seed = Any
"""A whole number, a NumPy Generator, or None."""
Initializer = Callable[..., Array]


def _uniform(xp: Namespace, n_in: int, n_out: int, seed: Seed, bound: float) -> Array:
    return xp.asarray(np.random.default_rng(seed).uniform(-bound, bound, (n_out, n_in)))


def _normal(xp: Namespace, n_in: int, n_out: int, seed: Seed, variance: float) -> Array:
    return xp.asarray(np.random.default_rng(seed).normal(0, math.sqrt(variance), (n_out, n_in)))


def xavier_uniform(xp: Namespace, n_in: int, n_out: int, seed: Seed = None) -> Array:
    """Uniform within ±√(6 / (n_in + n_out))."""
    return _uniform(xp, n_in, n_out, seed, math.sqrt(6 / (n_in + n_out)))


def xavier_normal(xp: Namespace, n_in: int, n_out: int, seed: Seed = None) -> Array:
    """Normal with variance 2 / (n_in + n_out)."""
    return _normal(xp, n_in, n_out, seed, 2 / (n_in + n_out))


def he_uniform(xp: Namespace, n_in: int, n_out: int, seed: Seed = None) -> Array:
    """Uniform with variance 2 / n_in."""
    return _uniform(xp, n_in, n_out, seed, math.sqrt(6 / n_in))


def he_normal(xp: Namespace, n_in: int, n_out: int, seed: Seed = None) -> Array:
    """Normal with variance 2 / n_in."""
    return _normal(xp, n_in, n_out, seed, 2 / n_in)


def lecun_uniform(xp: Namespace, n_in: int, n_out: int, seed: Seed = None) -> Array:
    """Uniform with variance 1 / n_in."""
    return _uniform(xp, n_in, n_out, seed, math.sqrt(3 / n_in))


def lecun_normal(xp: Namespace, n_in: int, n_out: int, seed: Seed = None) -> Array:
    """Normal with variance 1 / n_in."""
    return _normal(xp, n_in, n_out, seed, 1 / n_in)


def truncated_normal(
    xp: Namespace, n_in: int, n_out: int, seed: Seed = None, std: float | None = None
) -> Array:
    """A normal cut at ±2σ, then widened so that its deviation is `std`: by default √(1 / n_in)."""
    rng = np.random.default_rng(seed)
    sample = rng.standard_normal((n_out, n_in))
    while (outside := np.abs(sample) > 2).any():
        sample[outside] = rng.standard_normal(outside.sum())
    variance = 1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / math.erf(math.sqrt(2))
    return xp.asarray(
        sample * ((math.sqrt(1 / n_in) if std is None else std) / math.sqrt(variance))
    )


def orthogonal(xp: Namespace, n_in: int, n_out: int, seed: Seed = None, gain: float = 1) -> Array:
    """Orthonormal rows or columns, whichever are fewer, times `gain`."""
    tall = np.random.default_rng(seed).standard_normal((max(n_in, n_out), min(n_in, n_out)))
    q, r = np.linalg.qr(tall)
    q *= gain * np.sign(np.diag(r))  # the signs make every orientation equally likely
    return xp.asarray(np.ascontiguousarray(q if n_out >= n_in else q.T))


def siren(
    xp: Namespace, n_in: int, n_out: int, seed: Seed = None, first: bool = False, omega: float = 30
) -> Array:
    """For sin: uniform within ±√(6 / n_in), or in the first layer, of frequency ω, ±ω / n_in."""
    return _uniform(xp, n_in, n_out, seed, omega / n_in if first else math.sqrt(6 / n_in))


BY_NAME: dict[str, Initializer] = {
    f.__name__: f
    for f in (
        *(xavier_uniform, xavier_normal, he_uniform, he_normal, lecun_uniform, lecun_normal),
        *(truncated_normal, orthogonal, siren),
    )
}
