"""Data, users' layers and comparisons that the tests of training share."""

from dataclasses import dataclass, replace

import numpy as np

import mlpcore
from mlpcore.training import order
from mlpcore.training.snapshot import Snapshot


def classes(rows=60, features=4, count=3, seed=0):
    """Rows, and labels that a network can learn from them."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, features))
    return x, (x @ rng.standard_normal((features, count))).argmax(axis=1)


def values(rows=60, features=4, outputs=3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, features))
    return x, np.tanh(x @ rng.standard_normal((features, outputs)))


def small(**options):
    """The same network wherever it serves, so that its compiled step is shared."""
    return mlpcore.MLP([4, 8, 3], **{"seed": 0} | options)


def everything(net):
    """Weights, optimizer state and counters, as values that `==` compares bit for bit."""
    snapshot = Snapshot.of(net._model)
    return {name: array.tobytes() for name, array in snapshot.arrays.items()}, snapshot.counters()


def weights(net):
    return {key: array.tobytes() for key, array in net.state_dict().items()}


def distance(ours, theirs):
    """The largest difference between two dicts of arrays."""
    assert ours.keys() == theirs.keys()
    return np.max([np.abs(ours[key] - np.asarray(theirs[key])).max() for key in ours])


def is_finite(net):
    return all(np.isfinite(array).all() for array in net.state_dict().values())


def through_a_file(model, folder):
    model.save(folder / "model.safetensors")
    return mlpcore.load(folder / "model.safetensors", compile=model._model.placement.compile)


def placed(net, place):
    """The network, moved to any Array API library."""
    net._model.placement = replace(net._model.placement, place=place)
    net._store.move(place)
    return net


@dataclass(frozen=True)
class Tied(mlpcore.Layer):
    """Uses one matrix three times, once transposed."""

    n_in: int
    inner: int

    def init(self, rng):
        return {"weight": rng.standard_normal((self.inner, self.n_in)) / self.n_in, "gain": 0.5}

    def forward(self, xp, weights, h):
        w = weights["weight"]
        return h + weights["gain"] * (xp.tanh(h @ w.T) @ w) * xp.mean(xp.cos(w))


@dataclass(frozen=True)
class Center(mlpcore.Layer):
    """Subtracts the batch's mean in training, and a running mean at inference."""

    n_in: int
    statistics = ("mean",)

    def init(self, rng):
        return {"mean": np.zeros(self.n_in), "shift": np.zeros(self.n_in)}

    def forward(self, xp, weights, h):
        return h - weights["mean"] + weights["shift"]

    def forward_training(self, xp, weights, h, key):
        mean = xp.mean(h, axis=0)
        return h - mean + weights["shift"], {"mean": 0.5 * (weights["mean"] + mean)}


def permutation(length, keys):
    """A row for each key, if they are a column: the formula for an epoch's order, on NumPy."""
    sizes = {name: np.uint32(size) for name, size in order.sizes_of(length).items()}
    return order.shuffled(np, np.arange(length, dtype=np.uint32), keys, sizes)
