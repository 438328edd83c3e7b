"""Layers: immutable descriptions. A network holds their weights."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.formulas import activations, connections, initializers, norms, operations
from mlpcore.names import choose, real_number, whole_number
from mlpcore.randomness import subkey

WIDEST = 1 << 20
# Whole numbers up to here are exact in float32, which is how ids travel.
MOST_IDS = 1 << 24
MOST_STEPS = 1000
BATCHES_SEEN = "num_batches_tracked"
"""A BatchNorm's counter, under PyTorch's name."""

Weights = Mapping[str, Array]


class Layer:
    """The base of every layer. Yours needs `forward`, and `init` if it has weights."""

    statistics: tuple[str, ...] = ()
    """The weights that `forward_training` updates, and that no optimizer touches."""

    def init(self, rng: np.random.Generator) -> Mapping[str, Any]:
        """The first weights by name: numbers, vectors or matrices."""
        return {}

    def forward(self, xp: Namespace, weights: Weights, h: Array) -> Array:
        """The output for a matrix `h` with a row for each example."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward(self, xp, weights, h)")

    def forward_training(
        self, xp: Namespace, weights: Weights, h: Array, key: Array
    ) -> tuple[Array, Weights]:
        """The output in a training step, and the new `statistics`. `key` is a random uint32."""
        return self.forward(xp, weights, h), {}

    if TYPE_CHECKING:

        @property
        def n_in(self) -> int | None:
            """The width that it takes. A layer that takes any need not have this attribute."""


def _settle(layer: Layer, **checked: object) -> None:
    for name, value in checked.items():
        object.__setattr__(layer, name, value)


def _filled(n: int, value: float) -> Array:
    return np.broadcast_to(float(value), (n,))


@dataclass(frozen=True)
class Linear(Layer):
    """Z = A Wᵀ + b. `weight` is (n_out, n_in); `bias` starts at 0.

    `initializer` is a name or a function `f(xp, n_in, n_out, seed)`; by default the network's.
    """

    n_in: int
    n_out: int
    bias: bool = True
    initializer: str | initializers.Initializer | None = None

    def __post_init__(self) -> None:
        widths = {n: whole_number(n, getattr(self, n), 1, WIDEST) for n in ("n_in", "n_out")}
        _settle(self, **widths, bias=bool(self.bias))

    def init(self, rng: np.random.Generator) -> Mapping[str, Any]:
        draw = self.initializer or "xavier_uniform"
        draw = draw if callable(draw) else choose("initializer", draw, initializers.BY_NAME)
        weight = np.asarray(draw(np, self.n_in, self.n_out, rng))
        if weight.shape != (self.n_out, self.n_in):
            raise ValueError(
                f"the initializer gave shape {weight.shape}, "
                f"not (n_out, n_in) = {(self.n_out, self.n_in)}"
            )
        return {"weight": weight} | ({"bias": _filled(self.n_out, 0)} if self.bias else {})

    def forward(self, xp: Namespace, weights: Weights, h: Array) -> Array:
        return connections.linear(xp, h, weights["weight"], weights.get("bias"))


def _takes_xp_and_z(f: Any) -> bool:
    try:
        # For a PyTorch module, the signature that matters is that of `forward`.
        inspect.signature(getattr(f, "forward", f)).bind("xp", "z")
    except (TypeError, ValueError):
        return False
    return not isinstance(f, np.ufunc | type)


@dataclass(frozen=True)
class Activation(Layer):
    """A = f(Z), for a name or a function `f(xp, z)`."""

    f: str | activations.ActivationFunction

    def __post_init__(self) -> None:
        if not callable(self.f):
            choose("activation", self.f, activations.BY_NAME)
        elif self.f in activations.BY_NAME.values():
            _settle(self, f=self.f.__name__)
        elif not _takes_xp_and_z(self.f):
            raise TypeError(
                f"an activation is a name or a function f(xp, z), not {self.f!r}: "
                "write it as in `lambda xp, z: xp.tanh(z)`"
            )

    def forward(self, xp: Namespace, weights: Weights, h: Array) -> Array:
        return (self.f if callable(self.f) else activations.BY_NAME[self.f])(xp, h)


@dataclass(frozen=True)
class _Norm(Layer):
    n: int
    eps: Any = 1e-5

    def __post_init__(self) -> None:
        _settle(self, n=whole_number("n", self.n, 1, WIDEST))
        if self.eps is not None or not isinstance(self, RMSNorm):
            _settle(self, eps=real_number("eps", self.eps))

    @property
    def n_in(self) -> int:
        return self.n

    def init(self, rng: np.random.Generator) -> Mapping[str, Any]:
        return {"weight": _filled(self.n, 1), "bias": _filled(self.n, 0)}


@dataclass(frozen=True)
class LayerNorm(_Norm):
    """Normalizes each row, then scales by `weight` and shifts by `bias`."""

    def forward(self, xp: Namespace, weights: Weights, h: Array) -> Array:
        return norms.layer_norm(xp, h, weights["weight"], weights["bias"], self.eps)


@dataclass(frozen=True)
class RMSNorm(_Norm):
    """Divides each row by its root mean square, then scales by `weight`."""

    eps: float | None = None

    def init(self, rng: np.random.Generator) -> Mapping[str, Any]:
        return {"weight": _filled(self.n, 1)}

    def forward(self, xp: Namespace, weights: Weights, h: Array) -> Array:
        return norms.rms_norm(xp, h, weights["weight"], self.eps)


@dataclass(frozen=True)
class BatchNorm(_Norm):
    """Normalizes each column: by the batch in training, and by running statistics at inference.

    At step t those move at the rate max(0.1, 1/t), toward the mean and the unbiased variance.
    """

    statistics = ("running_mean", "running_var", BATCHES_SEEN)

    def init(self, rng: np.random.Generator) -> Mapping[str, Any]:
        start = _filled(self.n, 0), _filled(self.n, 1), np.int64(0)
        return {**super().init(rng), **dict(zip(self.statistics, start, strict=True))}

    def forward(self, xp: Namespace, weights: Weights, h: Array) -> Array:
        named = (weights[name] for name in ("weight", "bias", "running_mean", "running_var"))
        return norms.batch_norm(xp, h, *named, eps=self.eps)  # type: ignore[misc]

    def forward_training(
        self, xp: Namespace, weights: Weights, h: Array, key: Array
    ) -> tuple[Array, Weights]:
        _, mean, variance = norms.center(xp, h, axis=0)
        rows = xp.asarray(h.shape[0], dtype=h.dtype)
        steps = weights[BATCHES_SEEN] + 1
        rate = xp.maximum(1 / xp.astype(steps, h.dtype), 0.1)
        seen = {"running_mean": mean, "running_var": variance * (rows / (rows - 1))}
        moved = {name: (1 - rate) * weights[name] + rate * new[0, :] for name, new in seen.items()}
        output = norms.batch_norm(xp, h, weights["weight"], weights["bias"], eps=self.eps)
        return output, moved | {BATCHES_SEEN: steps}


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, zeroes each element with chance `p` and scales up the rest."""

    p: float = 0.5

    def __post_init__(self) -> None:
        _settle(self, p=real_number("the dropout chance p", self.p, 0, 1))

    def forward(self, xp: Namespace, weights: Weights, h: Array) -> Array:
        return h

    def forward_training(
        self, xp: Namespace, weights: Weights, h: Array, key: Array
    ) -> tuple[Array, Weights]:
        return connections.dropout(xp, h, self.p, key) if self.p else h, {}


@dataclass(frozen=True)
class Embedding(Layer):
    """Replaces each id, from 0 to `count` − 1, with `size` learned numbers, where it stands.

    `columns` are the ones that hold ids, by default all; others pass through. `weight` is
    (count, size), and starts standard normal.
    """

    count: int
    size: int
    columns: Sequence[int] | None = None

    def __post_init__(self) -> None:
        _settle(self, count=whole_number("count", self.count, 1, MOST_IDS))
        _settle(self, size=whole_number("size", self.size, 1, WIDEST))
        if self.columns is not None:
            picked = {whole_number("a column", c, 0, WIDEST) for c in self.columns}
            _settle(self, columns=tuple(sorted(picked)))

    def init(self, rng: np.random.Generator) -> Mapping[str, Any]:
        return {"weight": rng.standard_normal((self.count, self.size))}

    def forward(self, xp: Namespace, weights: Weights, h: Array) -> Array:
        parts, start, width = [], 0, h.shape[1]
        for column in range(width) if self.columns is None else self.columns:
            if column >= width:
                raise ValueError(f"there is no column {column} among {width}")
            ids = h[:, column]
            known = (ids >= 0) & (ids < self.count) & (ids == xp.floor(ids))
            found = connections.embedding(xp, xp.where(known, ids, self.count), weights["weight"])
            parts += [h[:, start:column], found] if start < column else [found]
            start = column + 1
        return xp.concat([*parts, h[:, start:]] if start < width else parts, axis=1)


@dataclass(frozen=True)
class Residual(Layer):
    """h + layers(h). Its layers' weights are keyed as in a nested Sequential: "2.0.weight"."""

    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        _settle(self, layers=checked_layers(self.layers))


@dataclass(frozen=True)
class Expression(Layer):
    """Arithmetic held as data, so that it saves and loads: what an import has no other layer for.

    A step is a name from `formulas.operations`, then its operands. An int is an earlier value
    (0 the input, k the result of step k), a float is itself, and a string names a weight.
    """

    name: str
    n_in: int
    steps: Sequence[Sequence[str | int | float]]
    shapes: Mapping[str, Sequence[int]]
    statistics: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        whole_number("n_in", self.n_in, 1, WIDEST)
        whole_number("the number of steps in an Expression", len(self.steps), 1, MOST_STEPS)
        for count, (operation, *operands) in enumerate(self.steps):
            choose("operation", operation, operations.BY_NAME)
            for operand in operands:
                if isinstance(operand, str):
                    choose("weight", operand, self.shapes)
                elif not isinstance(operand, float):
                    whole_number("an earlier step", operand, 0, count)
        shapes = {}
        for name, shape in self.shapes.items():
            if not name.isidentifier():
                raise ValueError(f"the weight {name!r:.40} must be named as a variable is")
            whole_number("a weight's number of axes", len(shape), 0, 2)
            shapes[name] = [whole_number("a weight's length", n, 1, WIDEST) for n in shape]
        steps = [list(step) for step in self.steps]
        _settle(self, steps=steps, shapes=shapes, statistics=tuple(self.statistics))

    def init(self, rng: np.random.Generator) -> Mapping[str, Any]:
        # Whole numbers, which stay so only in a BatchNorm's counter: the one with no axes.
        return {
            name: np.broadcast_to(0.0 if shape else 0, shape) for name, shape in self.shapes.items()
        }

    def forward(self, xp: Namespace, weights: Weights, h: Array) -> Array:
        return self.forward_training(xp, weights, h, None)[0]

    def forward_training(
        self, xp: Namespace, weights: Weights, h: Array, key: Array
    ) -> tuple[Array, Weights]:
        values, moved = [h], dict[str, Array]()
        for index, (operation, *named) in enumerate(self.steps):
            given: list[Any] = [
                weights[n] if isinstance(n, str) else values[n] if isinstance(n, int) else n
                for n in named
            ]
            if key is not None and operation == "dropout":
                h, _ = Dropout(given[1]).forward_training(xp, {}, given[0], subkey(key, index))
            elif key is not None and operation == "batch_norm":
                norm = BatchNorm(given[0].shape[1], eps=given[6])
                held = dict(zip(("weight", "bias", *norm.statistics), given[1:6], strict=True))
                h, new = norm.forward_training(xp, held, given[0], key)
                moved |= {str(n): new[s] for n, s in zip(named[3:6], norm.statistics, strict=True)}
            else:
                h = operations.BY_NAME[str(operation)](xp, *given)
            if h.shape[-1] > WIDEST:
                raise ValueError(f"step {index + 1} is over {WIDEST:,} features wide")
            values.append(h)
        return h, moved


def checked_layers(layers: object) -> tuple[Layer, ...]:
    if not isinstance(layers, Sequence) or not layers:
        raise TypeError(f"layers must be a list of at least one layer, not {layers!r}")
    for position, layer in enumerate(layers):
        if not isinstance(layer, Layer):
            raise TypeError(
                f"layer {position} is {layer!r}, not an instance of mlpcore.Layer; "
                "wrap a name or a function f(xp, z) in Activation(...)"
            )
    return tuple(layers)


BUILT_IN: dict[str, type[Layer]] = {
    kind.__name__: kind
    for kind in (
        Linear,
        Activation,
        BatchNorm,
        LayerNorm,
        RMSNorm,
        Dropout,
        Embedding,
        Residual,
        Expression,
    )
}
