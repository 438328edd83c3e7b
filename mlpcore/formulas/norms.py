"""Norms. Variances are the biased ones: sums of squares divided by their count."""

from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.formulas.special import stop_gradient


def center(xp: Namespace, h: Array, axis: int, scale: Array = 1) -> tuple[Array, Array, Array]:
    """(h − μ) · scale, μ, and σ² · scale² along an axis.

    Far from zero the mean itself is rounded, so a second pass measures what the first one left.
    """
    rough = stop_gradient(xp.mean(h, axis=axis, keepdims=True))
    near = (h - rough) * scale
    left = xp.mean(near, axis=axis, keepdims=True)
    variance = xp.mean(near * near, axis=axis, keepdims=True) - left * left
    return near - left, rough + left / scale, xp.maximum(0, variance)


def _safe_scale(xp: Namespace, h: Array) -> Array:
    """For each row 1, or a power of two that keeps its squares from overflowing."""
    limit, small = (2.0**500, 2.0**-530) if h.dtype == xp.float64 else (2.0**50, 2.0**-74)
    size = xp.max(xp.abs(h), axis=-1, keepdims=True)
    return xp.where(size > limit, small, xp.ones_like(size))


def _inverse_deviation(xp: Namespace, variance: Array, eps: float, scale: Array) -> Array:
    # In a scaled row ε is negligible, and serves only to keep 0 / 0 away.
    return 1 / xp.sqrt(variance + xp.where(scale == 1, eps, scale))


def batch_norm(
    xp: Namespace,
    h: Array,
    gamma: Array,
    beta: Array,
    mean: Array | None = None,
    variance: Array | None = None,
    eps: float = 1e-5,
) -> Array:
    """(h − μ) / √(σ² + ε) · γ + β for each column: by the given statistics, else the batch's."""
    if (mean is None) != (variance is None):
        raise TypeError("batch_norm takes both a mean and a variance, or neither")
    if mean is None:
        centered, _, variance = center(xp, h, axis=0)
    else:
        centered = h - mean
    return centered * (gamma / xp.sqrt(eps + variance)) + beta  # type: ignore[operator]


def layer_norm(xp: Namespace, h: Array, gamma: Array, beta: Array, eps: float = 1e-5) -> Array:
    """(h − μ) / √(σ² + ε) · γ + β, by the statistics of each row."""
    scale = _safe_scale(xp, h)
    centered, _, variance = center(xp, h, axis=-1, scale=scale)
    return centered * _inverse_deviation(xp, variance, eps, scale) * gamma + beta


def rms_norm(xp: Namespace, h: Array, gamma: Array, eps: float | None = None) -> Array:
    """h / √(mean(h²) + ε) · γ for each row. ε defaults to the dtype's, as in PyTorch."""
    eps = float(xp.finfo(h.dtype).eps) if eps is None else eps
    scale = _safe_scale(xp, h)
    scaled = h * scale
    mean_square = xp.mean(scaled * scaled, axis=-1, keepdims=True)
    return scaled * _inverse_deviation(xp, mean_square, eps, scale) * gamma
