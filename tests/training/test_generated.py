"""The compiled step against the interpreter, on generated networks."""

from functools import partial

import numpy as np
import pytest
from training_cases import generated
from training_kit import classes, distance, everything, placed

import mlpcore
from mlpcore import Activation, Adam, AdamW, Linear, Muon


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
def test_bit_identical_for_any_thread_count(batch, norm, optimizer, set_threads):
    x, y = classes(2 * batch + 5, 150, 10)
    x[:, 0], results = y, []
    layers = [mlpcore.Embedding(10, 8, columns=[0]), Linear(157, 300)]
    layers += {"batch": [mlpcore.BatchNorm(300)], "layer": [mlpcore.LayerNorm(300)]}.get(norm, [])
    layers += [Activation("gelu"), mlpcore.Dropout(0.1), Linear(300, 10)]
    for threads in (1, 2, 3, 7):
        set_threads(threads)
        net = mlpcore.Sequential(layers, seed=0)
        history = net.fit(x, y, "cross_entropy", optimizer, 2, batch, validation=(x, y))
        results.append((everything(net), history.loss, history.validation_loss))
    assert all(result == results[0] for result in results)
