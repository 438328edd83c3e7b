"""Losses: `f(xp, output, target)` gives one value for each row. Several outputs are averaged."""

from collections.abc import Callable, Sequence

from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.formulas.activations import below_largest, softplus

Loss = Callable[..., Array]


def _paired(output: Array, target: Array) -> tuple[Array, Array]:
    """Both as matrices of one shape: a vector would broadcast against every row."""
    matrices = [x[:, None] if x.ndim == 1 else x for x in (output, target)]
    if matrices[0].shape != matrices[1].shape:
        raise ValueError(f"the output has shape {output.shape}, but the target has {target.shape}")
    return matrices[0], matrices[1]


def mse(xp: Namespace, output: Array, target: Array) -> Array:
    """(output − target)²"""
    output, target = _paired(output, target)
    return xp.mean((output - target) ** 2, axis=-1)


def mae(xp: Namespace, output: Array, target: Array) -> Array:
    """|output − target|"""
    output, target = _paired(output, target)
    return xp.mean(xp.abs(output - target), axis=-1)


def huber(xp: Namespace, output: Array, target: Array, delta: float = 1.0) -> Array:
    """e² / 2 for an error e within ±δ, and linear beyond."""
    if not delta > 0:
        raise ValueError(f"delta must be above 0, not {delta}")
    output, target = _paired(output, target)
    error = output - target
    near = xp.clip(error, -delta, delta)
    return xp.mean(near * (error - 0.5 * near), axis=-1)


def quantile(
    xp: Namespace, output: Array, target: Array, q: float | Sequence[float] = 0.5
) -> Array:
    """The pinball loss. With several `q`, each output is one quantile of a single target."""
    levels = list(q) if isinstance(q, Sequence) or getattr(q, "ndim", 0) else [q]  # type: ignore[arg-type]
    if not all(0 < level < 1 for level in levels):
        raise ValueError(f"quantiles must lie between 0 and 1, not {q}")
    if len(levels) > 1:
        if output.shape[-1] != len(levels):
            raise ValueError(
                f"{len(levels)} quantiles need as many outputs, not {output.shape[-1]}"
            )
        target = _paired(output[:, :1], target)[1]
    else:
        output, target = _paired(output, target)
    share = xp.asarray(levels, dtype=output.dtype, device=output.device)
    short = target - output
    return xp.mean(xp.where(short > 0, share, share - 1) * short, axis=-1)


def poisson(xp: Namespace, output: Array, target: Array) -> Array:
    """The negative log-likelihood of counts, less log(target!). The output is the log-rate."""
    output, target = _paired(output, target)
    return xp.mean(xp.exp(output) - target * output, axis=-1)


def gaussian(xp: Namespace, output: Array, target: Array) -> Array:
    """The negative log-likelihood, less a constant. The output is the means, then log-variances."""
    half, odd = divmod(output.shape[-1], 2)
    if odd:
        raise ValueError(
            f"the Gaussian loss needs a mean and a log-variance for each target, "
            f"so an even number of outputs, not {output.shape[-1]}"
        )
    mean, target = _paired(output[:, :half], target)
    log_variance = output[:, half:]
    return 0.5 * xp.mean(log_variance + (mean - target) ** 2 * xp.exp(-log_variance), axis=-1)


def cross_entropy(xp: Namespace, output: Array, target: Array, smoothing: float = 0.0) -> Array:
    """−Σ p log softmax(output). The target is class numbers, or a row of probabilities p.

    `smoothing` moves that share of the probability evenly over the classes.
    """
    if not 0 <= smoothing <= 1:
        raise ValueError(f"smoothing must be from 0 to 1, not {smoothing}")
    # Cheaper than `log_softmax`, whose last digits near 0 a loss does not need.
    shifted = below_largest(xp, output)
    log_p = shifted - xp.log(xp.sum(xp.exp(shifted), axis=-1, keepdims=True))
    if target.ndim == 1 or target.shape[-1] == 1:
        labels = xp.astype(_paired(output[:, :1], target)[1], xp.int64)
        fit = xp.take_along_axis(log_p, labels, axis=1)[:, 0]
    else:
        target = _paired(output, target)[1]
        fit = xp.sum(target * xp.where(target == 0, 0, log_p), axis=-1)
    return -((1 - smoothing) * fit + smoothing * xp.mean(log_p, axis=-1)) if smoothing else -fit


def binary_cross_entropy(xp: Namespace, output: Array, target: Array) -> Array:
    """−t log sigmoid(z) − (1 − t) log sigmoid(−z), for logits z and each label t from 0 to 1."""
    output, target = _paired(output, target)
    target = xp.astype(target, output.dtype)
    # Seen from the side where the logit is negative, nothing cancels.
    z, t = xp.where(output > 0, -output, output), xp.where(output > 0, 1 - target, target)
    return xp.mean(softplus(xp, z) - t * xp.where(t == 0, 0, z), axis=-1)


BY_NAME: dict[str, Loss] = {
    f.__name__: f
    for f in (mse, mae, huber, quantile, poisson, gaussian, cross_entropy, binary_cross_entropy)
}
