"""What would help a network whose signal has the wrong size."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from mlpcore.diagnosis.trace import NORMS, Reading, size
from mlpcore.diagnosis.units import is_activation
from mlpcore.formulas import activations, initializers
from mlpcore.store import HostArrays


def for_scale(readings: Sequence[Reading], weights: HostArrays, too_large: bool) -> str:
    """The initializer that suits these layers, if their weights are off in that direction."""
    linear = [index for index, reading in enumerate(readings) if reading.part.kind == "Linear"]
    suited = [_against_suited(readings[i:], weights, first=i == linear[0]) for i in linear]
    off = [(name, gain) for name, gain in suited if (gain > 1.15 if too_large else gain < 0.87)]
    gains = np.array([gain for _, gain in off]).clip(1e-300, 1e300)
    if np.abs(np.log(gains)).sum() < np.log(2):
        return _for_structure(readings, too_large)
    layers = "one layer" if len(off) == 1 else f"{len(off)} layers"
    normed = any(reading.part.kind in NORMS for reading in readings)
    other = "" if normed else ', or add norm="batch" or norm="layer"'
    return (
        f"The weights of {layers} are about {np.median(gains):.2g} times as large as "
        f'init="{off[0][0]}" draws them: start from that{other}.'
    )


def _for_structure(readings: Sequence[Reading], too_large: bool) -> str:
    """The weights are as they should be, so the layers have to change."""
    kinds, names = {r.part.kind for r in readings}, {r.name for r in readings}
    if "sigmoid" in names and not too_large:
        return 'The slope of a sigmoid is 1/4 at most: use "tanh" or "relu", or norm="batch".'
    if kinds.isdisjoint(NORMS):
        if "Residual" in kinds and too_large:
            return "Each Residual adds to the signal: begin each one with a LayerNorm."
        return 'Put a norm before each activation: norm="batch" or norm="layer".'
    return "Use fewer layers, or put them in Residual blocks that each begin with a LayerNorm."


def for_dead_units(activation: Reading) -> str:
    name = _suited(activation)
    return (
        f'Start again from init="{name}", with zero biases and a lower learning rate; '
        'or use "leaky_relu", or norm="batch".'
    )


def _against_suited(
    readings: Sequence[Reading], weights: HostArrays, first: bool
) -> tuple[str, float]:
    """The initializer for the first of these layers, and its weights' size against that one's."""
    part, block = readings[0].part, takewhile(lambda r: r.part.kind != "Linear", readings[1:])
    following = next((each for each in block if is_activation(each.part)), None)
    name = _suited(following) if following else "xavier_uniform"
    options = {"first": first} if name == "siren" else {}
    drawn = initializers.BY_NAME[name](np, part.n_in, part.n_out, 0, **options)
    return name, size(weights[part.prefix + "weight"]) / size(drawn)


def _suited(activation: Reading) -> str:
    if activation.part.kind == "Activation":
        return activations.INITIALIZER[activation.name]
    return activations.INITIALIZER["tanh" if activation.dead is None else "relu"]
