"""The layer that holds what an import has no other layer for."""

import numpy as np
import pytest
from import_kit import rows

import mlpcore
from mlpcore import container
from mlpcore.diagnosis.units import is_activation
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


def test_it_holds_as_many_weights_as_a_gated_block_of_a_language_model(tmp_path):
    steps = [["linear", 0, "gate"], ["linear", 0, "up"], ["multiply", 1, 2]]
    layer = Expression("gated", 2048, steps, {"gate": [4100, 2048], "up": [4100, 2048]})
    mlpcore.Sequential([layer], compile=False).save(path := tmp_path / "net.safetensors")
    assert mlpcore.load(path, compile=False).state_dict()["0.up"].shape == (4100, 2048)


def test_diagnose_sees_it_as_an_activation_unless_it_mixes_units():
    x = rows(100, 4) - [0, 9, 0, -3]
    relu6 = Expression("relu6", 4, [["clip", 0, 0.0, 6.0]], {})
    (found,) = mlpcore.diagnose(mlpcore.Sequential([relu6]), x).layers
    assert (found.dead, found.saturated) == (0.25, np.mean(x > 6))
    norm = Expression("norm", 4, [["rms_norm", 0, 1.0, 1e-5]], {})
    assert not is_activation(mlpcore.Sequential([norm])._architecture().parts[0])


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
        ({"shapes": {"w": [1 << 20, 1 << 20]}}, r"not float32\[1048576, 1048576\]"),
        ({"shapes": {"w": [2, 3, 1]}}, "number of axes"),
        ({"shapes": {"w": [2, 3], "w/mean": [2, 3]}}, "named as a variable"),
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
