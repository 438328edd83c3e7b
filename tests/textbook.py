"""Networks in float64, from NumPy and SciPy alone, and generated ones to compare with them."""

import numpy as np
from scipy import special

import mlpcore as m

ACTIVATIONS = {
    "identity": lambda z: z,
    "relu": lambda z: np.where(z < 0, 0, z),
    "leaky_relu": lambda z: np.where(z < 0, z / 100, z),
    "elu": lambda z: np.where(z < 0, np.expm1(-np.abs(z)), z),
    "selu": lambda z: (
        1.0507009873554805 * np.where(z < 0, 1.6732632423543772 * np.expm1(-np.abs(z)), z)
    ),
    "gelu": lambda z: z * special.ndtr(z),
    "gelu_tanh": lambda z: z * special.expit(np.sqrt(8 / np.pi) * (z + 0.044715 * z**3)),
    "silu": lambda z: z * special.expit(z),
    "mish": lambda z: z * np.tanh(np.logaddexp(0, z)),
    "softplus": lambda z: np.logaddexp(0, z),
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "sin": np.sin,
    "softmax": lambda z: special.softmax(z, axis=-1),
    "log_softmax": lambda z: special.log_softmax(z, axis=-1),
}


def forward(layers, state, x, prefix=""):
    h = np.asarray(x, np.float64)
    for position, layer in enumerate(layers):
        own = f"{prefix}{position}."
        w = {key.removeprefix(own): a.astype(np.float64) for key, a in state.items()}
        match layer:
            case m.Linear():
                h = h @ w["weight"].T + w.get("bias", 0)
            case m.Activation():
                h = ACTIVATIONS[layer.f](h)
            case m.BatchNorm():
                h = (h - w["running_mean"]) / np.sqrt(w["running_var"] + layer.eps)
                h = h * w["weight"] + w["bias"]
            case m.LayerNorm():
                h = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + layer.eps)
                h = h * w["weight"] + w["bias"]
            case m.RMSNorm():
                h = h / np.sqrt((h * h).mean(1, keepdims=True) + layer.eps) * w["weight"]
            case m.Residual():
                h = h + forward(layer.layers, state, h, own)
            case m.Embedding():
                h = np.hstack(
                    [
                        w["weight"][column.astype(int)] if i in layer.columns else column[:, None]
                        for i, column in enumerate(h.T)
                    ]
                )
    return h


def _width(rng):
    return int(rng.integers(1, rng.choice([5, 20, 70, 300, 1101])))


def generated(seed, **options):
    """Layers, their network with every weight disturbed, and a function that draws rows for it.

    Successive seeds go through every activation, every norm and both dtypes.
    """
    rng = np.random.default_rng(seed)
    n_in = width = _width(rng)
    layers, id_columns = [], []
    if seed % 5 == 0:
        id_columns = sorted(set(rng.integers(n_in, size=3).tolist()))
        layers.append(m.Embedding(11, int(rng.integers(1, 20)), id_columns))
        width += len(id_columns) * (layers[0].size - 1)
    for depth in range(rng.integers(1, 4)):
        hidden = _width(rng)
        # A large ε keeps narrow rows well conditioned, so that one tolerance serves all.
        norms = [[], *([kind(hidden, 0.1)] for kind in (m.BatchNorm, m.LayerNorm, m.RMSNorm))]
        name = list(ACTIVATIONS)[(seed + 7 * depth) % len(ACTIVATIONS)]
        block = [m.Linear(width, hidden, rng.random() < 0.8), *norms[(seed // 2 + depth) % 4]]
        block += [m.Activation(name), m.Dropout(0.3)]
        if rng.random() < 0.3:
            layers.append(m.Residual([*block, m.Linear(hidden, width)]))
        else:
            layers, width = layers + block, hidden
    layers.append(m.Linear(width, _width(rng)))
    dtype = ("float32", "float64")[seed % 2]
    net = m.Sequential(layers, init="lecun_normal", dtype=dtype, seed=seed, **options)
    vectors = {key: w for key, w in net.state_dict().items() if w.ndim == 1}
    moved = {key: w + rng.uniform(-0.5, 0.5, w.shape) for key, w in vectors.items()}
    net.load_state_dict(net.state_dict() | moved)

    def draw(rows):
        x = rng.standard_normal((rows, n_in))
        x[:, id_columns] = rng.integers(11, size=(rows, len(id_columns)))
        return x.astype(dtype)

    return layers, net, draw


def assert_matches(found, expected):
    """Within the rounding of `found`'s dtype, relative to the largest value."""
    assert found.shape == expected.shape
    tolerance = 64 * np.finfo(found.dtype).eps * np.abs(expected).max(initial=1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, equal_nan=False)
