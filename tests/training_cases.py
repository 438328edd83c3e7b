"""Generated networks, each with data, a loss and an optimizer."""

from functools import partial

import numpy as np
from training_kit import Center, Tied

import mlpcore
from mlpcore import SGD, Activation, Adam, AdamW, Linear, Muon, formulas
from mlpcore.formulas import activations

WIDTHS = [1, 2, 3, 5, 8, 17, 31, 33, 64, 67, 130]
BATCHES = [1, 2, 3, 7, 16, 33, 100, 257, 1000, 3001]
# A large ε keeps Adam from magnifying gradients that are only rounding.
OPTIMIZERS = [
    SGD,
    partial(SGD, momentum=0.9, nesterov=True, weight_decay=0.01),
    partial(Adam, eps=1e-3),
    partial(AdamW, eps=1e-3),
    partial(Muon, eps=1e-3),
]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def block(rng, width, batch, widths):
    """Layers that keep the width."""
    activation = Activation(pick(rng, list(activations.BY_NAME)))
    norms = [mlpcore.LayerNorm(width, 0.01), mlpcore.RMSNorm(width, 0.01)]
    norms += [mlpcore.BatchNorm(width, 0.01), Center(width)] if batch > 1 else []
    layers = [pick(rng, norms), activation] if rng.random() < 0.6 else [activation]
    extras = [
        mlpcore.Dropout(0.3),
        Tied(width, pick(rng, widths)),
        mlpcore.Residual([Linear(width, width), *layers]),
    ]
    return layers + [extra for extra in extras if rng.random() < 0.3]


def targets(rng, rows, width):
    real, labels = rng.standard_normal((rows, width)), rng.integers(width, size=rows)
    choices = [("mse", real), ("huber", real), ("binary_cross_entropy", real > 0)]
    choices += [(lambda xp, out, y: xp.log(xp.cosh(xp.clip(out - y, -20, 20))), real)]
    if width > 1:
        smoothed = partial(formulas.cross_entropy, smoothing=0.1)
        choices += [("cross_entropy", labels), (smoothed, rng.dirichlet(np.ones(width), rows))]
    return pick(rng, choices)


def generated(seed, widths=WIDTHS, batches=BATCHES):
    """A function that makes a network, and the arguments of its `fit`."""
    rng = np.random.default_rng(seed)
    batch, n_in = batches[seed % len(batches)], pick(rng, widths)
    rows = 2 * batch + int(rng.integers(batch))
    x, layers, width = rng.standard_normal((rows, n_in)), [], n_in
    if rng.random() < 0.3:
        x[:, 0], size = rng.integers(11, size=rows), pick(rng, widths[:6])
        layers, width = [mlpcore.Embedding(11, size, columns=[0])], n_in + size - 1
    for _ in range(rng.integers(1, 3)):
        layers.append(Linear(width, width := pick(rng, widths), bias=rng.random() < 0.8))
        layers += block(rng, width, batch, widths)
    layers.append(Linear(width, n_out := pick(rng, widths)))
    loss, y = targets(rng, rows, n_out)
    optimizer = OPTIMIZERS[seed // 2 % len(OPTIMIZERS)](
        pick(rng, [0.01, mlpcore.Cosine(0.01, 6)]),
        clip=pick(rng, [None, None, 0.5]),
        average=pick(rng, [None, None, 0.7]),
    )
    arguments = {"x": x, "y": y, "loss": loss, "optimizer": optimizer, "batch_size": batch}
    arguments["sample_weight"] = pick(rng, [None, rng.random(rows)])
    arguments["train"] = pick(rng, [None, None, None, ["0"], [str(len(layers) - 1)]])
    make = partial(mlpcore.Sequential, layers, n_in=n_in, dtype="float64", seed=seed)
    return make, arguments | {"epochs": 2, "validation": (x, y)}
