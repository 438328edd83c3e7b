"""The networks in plain float64 NumPy. It shares no code with the engine, which it checks."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mlpcore.bench.problem import Array, Layer, Weights


def _log_softmax(z: Array) -> Array:
    result: Array = z - np.logaddexp.reduce(z, axis=1, keepdims=True)
    return result


def _elu(z: Array, alpha: float) -> Array:
    return np.where(z > 0, z, alpha * np.expm1(np.minimum(z, 0)))


_erf = np.vectorize(math.erf, otypes=[np.float64])

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.maximum(z, 0.01 * z),
    "elu": lambda z: _elu(z, 1.0),
    "selu": lambda z: 1.0507009873554805 * _elu(z, 1.6732632423543772),
    "gelu": lambda z: z / 2 * (1 + _erf(z / math.sqrt(2))),
    "gelu_tanh": lambda z: z / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))),
    "silu": lambda z: z / 2 * (1 + np.tanh(z / 2)),
    "mish": lambda z: z * np.tanh(np.logaddexp(0, z)),
    "softplus": lambda z: np.logaddexp(0, z),
    "sigmoid": lambda z: (1 + np.tanh(z / 2)) / 2,
    "tanh": np.tanh,
    "sin": np.sin,
    "softmax": lambda z: np.exp(_log_softmax(z)),
    "log_softmax": _log_softmax,
}


def forward(layers: Sequence[Layer], weights: Weights, x: Array, training: bool = False) -> Array:
    """The network's output. In training, BatchNorm uses the statistics of `x`."""
    h = x.astype(np.float64)
    for layer in layers:
        if layer.kind in ACTIVATIONS:
            h = ACTIVATIONS[layer.kind](h)
            continue
        weight = weights[layer.key("weight")].astype(np.float64)
        if layer.kind == "linear":
            h = h @ weight.T
        else:
            h = _normalized(layer, weights, h, training) * weight
        if layer.kind != "rms":
            h = h + weights[layer.key("bias")]
    return h


def _normalized(layer: Layer, weights: Weights, h: Array, training: bool) -> Array:
    if layer.kind == "rms":
        mean, variance = np.zeros(1), np.mean(h**2, axis=1, keepdims=True)
    elif layer.kind == "layer":
        mean, variance = h.mean(axis=1, keepdims=True), h.var(axis=1, keepdims=True)
    elif training:
        mean, variance = h.mean(axis=0), h.var(axis=0)
    else:
        mean = weights[layer.key("running_mean")].astype(np.float64)
        variance = weights[layer.key("running_var")].astype(np.float64)
    result: Array = (h - mean) / np.sqrt(variance + layer.epsilon)
    return result


def cross_entropy(logits: Array, labels: Array) -> float:
    return float(-_log_softmax(logits)[np.arange(len(labels)), labels].mean())
