"""A new network's first weights."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpcore.formulas import activations, initializers
from mlpcore.inputs import host_array
from mlpcore.layers import Activation, Embedding, Layer, Linear, Residual
from mlpcore.names import choose
from mlpcore.randomness import generator

MOST_LAYERS = 10_000
DEEPEST_NESTING = 32
MOST_WEIGHTS = 1 << 31


def leaves(layers: Sequence[Layer], prefix: str = "") -> Iterator[tuple[str, Layer]]:
    """Each layer that holds no others, with the prefix of its keys."""
    if prefix.count(".") > DEEPEST_NESTING:
        raise ValueError(f"Residual layers are nested more than {DEEPEST_NESTING} deep")
    for position, layer in enumerate(layers):
        if isinstance(layer, Residual):
            yield from leaves(layer.layers, f"{prefix}{position}.")
        else:
            yield f"{prefix}{position}.", layer


def check_size(layers: Sequence[Layer]) -> None:
    total = 0
    for count, (_, layer) in enumerate(leaves(layers), 1):
        total += layer.n_in * layer.n_out if isinstance(layer, Linear) else 0
        total += layer.count * layer.size if isinstance(layer, Embedding) else 0
        if count > MOST_LAYERS or total > MOST_WEIGHTS:
            raise ValueError(
                f"a network may have {MOST_LAYERS:,} layers and {MOST_WEIGHTS:,} weights at most"
            )


def draw_weights(
    layers: Sequence[Layer], init: str | initializers.Initializer, seed: int, dtype: str
) -> dict[str, NDArray[Any]]:
    if not callable(init):
        choose("initializer", init, {"auto": None} | initializers.BY_NAME)
    flat = list(leaves(layers))
    values: dict[str, NDArray[Any]] = {}
    first = True
    for index, (prefix, layer) in enumerate(flat):
        if isinstance(layer, Linear):
            chosen = layer.initializer or init
            if chosen == "auto":
                chosen = _suited(each for _, each in flat[index + 1 :])
            chosen = partial(initializers.siren, first=first) if chosen == "siren" else chosen
            layer, first = copy.copy(layer), False  # a subclass may have its own constructor
            object.__setattr__(layer, "initializer", chosen)
        drawn = layer_weights(layer, generator(seed, "weights", index), dtype)
        values |= {prefix + name: value for name, value in drawn.items()}
    return values


def layer_weights(layer: Layer, rng: np.random.Generator, dtype: str) -> dict[str, NDArray[Any]]:
    """A layer's own `init`, checked. Whole numbers stay whole only as statistics."""
    values = {}
    for name, value in layer.init(rng).items():
        label = f"the weight {name!r} of {type(layer).__name__}"
        array = host_array(value, label)
        if not isinstance(name, str) or not name.isidentifier() or array.ndim > 2 or not array.size:
            raise ValueError(f"{label} must be a number, vector or matrix, named as a variable is")
        if not np.isfinite(array).all():
            raise ValueError(f"{label} must start finite")
        counter = array.dtype.kind in "iu" and name in layer.statistics
        values[name] = array.astype("int64" if counter else dtype)
    return values


def _suited(following: Iterator[Layer]) -> str:
    """The initializer for the activation that comes before the next Linear layer."""
    for layer in following:
        if isinstance(layer, Activation) and isinstance(layer.f, str):
            return activations.INITIALIZER[layer.f]
        if isinstance(layer, Linear | Activation):
            break
    return "xavier_uniform"
