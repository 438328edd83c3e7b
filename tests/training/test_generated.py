"""The compiled step against the interpreter, on generated networks."""

from functools import partial

import numpy as np
import pytest
from training_kit import Center, Tied, classes, distance, everything, placed

import mlpcore
from mlpcore import SGD, Activation, Adam, AdamW, Linear, Muon, formulas
from mlpcore.backends.cpu import host
from mlpcore.backends.cpu.runtime import runtime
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


def block(rng, width, batch):
    """Layers that keep the width."""
    activation = Activation(pick(rng, list(activations.BY_NAME)))
    norms = [mlpcore.LayerNorm(width, 0.01), mlpcore.RMSNorm(width, 0.01)]
    norms += [mlpcore.BatchNorm(width, 0.01), Center(width)] if batch > 1 else []
    layers = [pick(rng, norms), activation] if rng.random() < 0.6 else [activation]
    extras = [
        mlpcore.Dropout(0.3),
        Tied(width, pick(rng, WIDTHS)),
        mlpcore.Residual([Linear(width, width), *layers]),
    ]
    return layers + [extra for extra in extras if rng.random() < 0.3]


def targets(rng, rows, width):
    real, labels = rng.standard_normal((rows, width)), rng.integers(width, size=rows)
    choices = [("mse", real), ("huber", real), ("binary_cross_entropy", real > 0)]
    choices += [(lambda xp, out, y: xp.log(xp.cosh(out - y)), real)]
    if width > 1:
        smoothed = partial(formulas.cross_entropy, smoothing=0.1)
        choices += [("cross_entropy", labels), (smoothed, rng.dirichlet(np.ones(width), rows))]
    return pick(rng, choices)


def generated(seed):
    """A function that makes a network, and the arguments of its `fit`."""
    rng = np.random.default_rng(seed)
    batch, n_in = BATCHES[seed % len(BATCHES)], pick(rng, WIDTHS)
    rows = 2 * batch + int(rng.integers(batch))
    x, layers, width = rng.standard_normal((rows, n_in)), [], n_in
    if rng.random() < 0.3:
        x[:, 0], size = rng.integers(11, size=rows), pick(rng, WIDTHS[:6])
        layers, width = [mlpcore.Embedding(11, size, columns=[0])], n_in + size - 1
    for _ in range(rng.integers(1, 3)):
        layers.append(Linear(width, width := pick(rng, WIDTHS), bias=rng.random() < 0.8))
        layers += block(rng, width, batch)
    layers.append(Linear(width, n_out := pick(rng, WIDTHS)))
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


def assert_trains_like_the_interpreter(net, make, arguments, within=1e-9):
    reference = make(compile=False)
    expected, found = reference.fit(**arguments), net.fit(**arguments)
    assert distance(net.state_dict(), reference.state_dict()) < within
    np.testing.assert_allclose(found.loss, expected.loss, rtol=within)
    np.testing.assert_allclose(found.validation_loss, expected.validation_loss, rtol=within)


@pytest.mark.parametrize("number", range(7))
def test_compiled(number, vector_bits):
    make, arguments = generated(3 * number + vector_bits.bit_length() % 3)
    assert_trains_like_the_interpreter(make(), make, arguments)


@pytest.mark.parametrize("norm", [None, "batch", "layer"])
def test_compiled_in_float32(norm, vector_bits):
    make = partial(mlpcore.MLP, [19, 67, 33, 5], "gelu", norm, dropout=0.1, seed=0)
    x, y = classes(700, 19, 5)
    arguments = {"x": x, "y": y, "loss": "cross_entropy", "optimizer": Adam(eps=1e-3), "epochs": 2}
    assert_trains_like_the_interpreter(make(), make, arguments, within=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_every_array_library(seed, place):
    make, arguments = generated(seed)
    assert_trains_like_the_interpreter(placed(make(compile=False), place), make, arguments)


@pytest.mark.parametrize(
    ("batch", "norm", "optimizer"),
    [(3001, None, Adam()), (257, "batch", AdamW(clip=1)), (130, "layer", Muon())],
)
def test_bit_identical_for_any_thread_count(batch, norm, optimizer):
    x, y = classes(2 * batch + 5, 150, 10)
    x[:, 0], results = y, []
    layers = [mlpcore.Embedding(10, 8, columns=[0]), Linear(157, 300)]
    layers += {"batch": [mlpcore.BatchNorm(300)], "layer": [mlpcore.LayerNorm(300)]}.get(norm, [])
    layers += [Activation("gelu"), mlpcore.Dropout(0.1), Linear(300, 10)]
    try:
        for threads in (1, 2, 3, 7):
            runtime().set_threads(threads)
            net = mlpcore.Sequential(layers, seed=0)
            history = net.fit(x, y, "cross_entropy", optimizer, 2, batch, validation=(x, y))
            results.append((everything(net), history.loss, history.validation_loss))
    finally:
        runtime().set_threads(host.thread_count())
    assert all(result == results[0] for result in results)
