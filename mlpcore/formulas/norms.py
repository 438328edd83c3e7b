"""Norms. Variances are the biased ones: sums of squares divided by their count."""

from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.formulas.special import stop_gradient


def center(xp: Namespace, h: Array, axis: int) -> tuple[Array, Array, Array]:
    """h − μ, μ and σ² along an axis."""
    rough = stop_gradient(xp.mean(h, axis=axis, keepdims=True))
    centered, left, variance = _second_pass(xp, h - rough, axis)
    return centered, rough + left, variance


def _second_pass(xp: Namespace, near: Array, axis: int) -> tuple[Array, Array, Array]:
    """Far from zero a mean is itself rounded, so measure what subtracting it has left."""
    left = xp.mean(near, axis=axis, keepdims=True)
    variance = xp.mean(near * near, axis=axis, keepdims=True) - left * left
    return near - left, left, xp.maximum(0, variance)


def _safe_scale(xp: Namespace, h: Array, eps: float) -> Array:
    """For each row 1, or a power of two that keeps its squares within the dtype's range."""
    step = 400 if h.dtype == xp.float64 else 40
    size = xp.max(xp.abs(h), axis=-1, keepdims=True)
    scale = xp.ones_like(size)
    for bits in (step, 2 * step):
        scale = xp.where(size > 2.0 ** (bits + step // 4), 2.0**-bits, scale)
    if not eps:  # otherwise ε outweighs the squares that vanish
        for bits in (step // 2, step, 2 * step):
            scale = xp.where(size < 2.0**-bits, 2.0 ** (bits + step // 2), scale)
    return scale


def _inverse_deviation(xp: Namespace, variance: Array, eps: float, scale: Array) -> Array:
    # In a row that was scaled down ε is negligible, and serves only to keep 0 / 0 away.
    return 1 / xp.sqrt(variance + xp.where(scale < 1, 2.0**-80, xp.full_like(scale, eps)))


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
    scale = _safe_scale(xp, h, eps)
    # Each term is divided before the sum, which then cannot overflow.
    half_mean = stop_gradient(xp.sum(h * (0.5 / h.shape[-1]), axis=-1, keepdims=True))
    centered, _, variance = _second_pass(xp, h * scale - 2 * (half_mean * scale), axis=-1)
    return centered * _inverse_deviation(xp, variance, eps, scale) * gamma + beta


def rms_norm(xp: Namespace, h: Array, gamma: Array, eps: float | None = None) -> Array:
    """h / √(mean(h²) + ε) · γ for each row. ε defaults to the dtype's, as in PyTorch."""
    eps = float(xp.finfo(h.dtype).eps) if eps is None else eps
    scale = _safe_scale(xp, h, eps)
    scaled = h * scale
    mean_square = xp.mean(scaled * scaled, axis=-1, keepdims=True)
    return scaled * _inverse_deviation(xp, mean_square, eps, scale) * gamma
