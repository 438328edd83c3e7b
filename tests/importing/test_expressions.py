"""The layer that holds what an import has no other layer for."""

import numpy as np
import pytest
from import_kit import rows

import mlpcore
from mlpcore import container
from mlpcore.layers import Expression

STEPS = [["linear", 0, "w"], ["tanh", 1], ["concat", 0, 2], ["subtract", 1.0, 3]]


def network(seed=0):
    net = mlpcore.Sequential([Expression("joined", 3, STEPS, {"w": [2, 3]})])
    net.load_state_dict({"0.w": rows(2, 3, seed=seed)})
    return net


def test_closed_form_alone_and_in_an_ensemble():
    x = rows(5, 3)
    expected = [1 - np.hstack([x, np.tanh(x @ rows(2, 3, seed=seed).T)]) for seed in (1, 2)]
    np.testing.assert_allclose(network(1)(x), expected[0], atol=1e-6)
    members = mlpcore.Ensemble([network(1), network(2)])
    np.testing.assert_allclose(members(x), np.mean(expected, axis=0), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": [["__import__", 0]]}, "unknown operation"),
        ({"steps": [["add", 0, 1]]}, "an earlier step must be from 0 to 0"),
        ({"steps": [["add", 0, "v"]]}, "unknown weight 'v'"),
        ({"steps": [["add", 0, [1, 2]]]}, "whole number"),
        ({"steps": [["relu"]]}, "missing 1 required"),
        ({"steps": []}, "number of steps"),
        ({"steps": [["relu", 0]] * 1001}, "number of steps"),
        ({"steps": [["concat", k, k] for k in range(99)]}, "features wide"),
        ({"shapes": {"w": [1 << 20, 1 << 20]}}, "number of weights"),
        ({"shapes": {"w": [3, 2]}}, r"'0.w' is float32\[2, 3\]"),
    ],
)
def test_damaged_descriptions(change, message, tmp_path):
    network().save(path := tmp_path / "net.safetensors")
    contents = container.read(path)
    contents.header["model"]["layers"][0] |= change
    container.write(path, contents)
    with pytest.raises(mlpcore.FileFormatError, match=message):
        mlpcore.load(path)
