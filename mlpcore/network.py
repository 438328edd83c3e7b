"""Networks: `Sequential`, any stack of layers, and `MLP`, the usual one."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np

from mlpcore import inference, probes
from mlpcore.architecture import Architecture, Part, checked_input_width, record
from mlpcore.backends import dispatch
from mlpcore.backends.dispatch import Array
from mlpcore.backends.graph.recorded import Recorded, RecordingError, lift
from mlpcore.container import Contents, PathLike
from mlpcore.formulas.activations import ActivationFunction
from mlpcore.formulas.initializers import Initializer
from mlpcore.formulas.losses import Loss
from mlpcore.initial import check_size, draw_weights, leaves
from mlpcore.inputs import as_rows, check_width, host_array, real_array
from mlpcore.layers import (
    WIDEST,
    Activation,
    BatchNorm,
    Dropout,
    Layer,
    LayerNorm,
    Linear,
    RMSNorm,
    checked_layers,
)
from mlpcore.names import choose, dtype_name, whole_number
from mlpcore.placement import Placement
from mlpcore.randomness import settle_seed, step_key, subkey
from mlpcore.store import HostArrays, Store, weights_by_layer
from mlpcore.trainable import Trainable
from mlpcore.training import recording
from mlpcore.training.clock import Clock
from mlpcore.training.model import Model
from mlpcore.training.supervised import Supervised

_LARGEST_COPY = 1 << 18


class Sequential(Trainable):
    """A stack of layers. Call it for inference.

    `n_in` is needed only where the layers do not tell the input's width; without it, such a
    network is recorded for each width that it is called with.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        *,
        init: str | Initializer = "auto",
        dtype: Any = "float32",
        device: str = "auto",
        precision: str = "full",
        compile: bool | str = "auto",
        seed: int | None = None,
        n_in: int | None = None,
    ) -> None:
        placement, dtype = Placement.of(device, precision, compile), dtype_name(dtype)
        layers, clock = checked_layers(layers), Clock(settle_seed(seed))
        check_size(layers)
        self._chosen_seed = None if seed is None else clock.seed
        width, certain = checked_input_width(layers, n_in)
        weights = draw_weights(layers, init, clock.seed, dtype)
        self._assemble(layers, weights, width, certain, dtype, placement, clock)

    def _assemble(
        self,
        layers: Sequence[Layer],
        weights: HostArrays,
        width: int | None,
        certain: bool,
        dtype: str,
        placement: Placement,
        clock: Clock,
    ) -> None:
        self._recorded: Architecture | None = None
        self._open_layers: Sequence[Layer] = layers
        try:
            if width is not None:
                self._recorded, self._open_layers = record(layers, weights, width, dtype), ()
        except (ValueError, IndexError):
            if certain:
                raise
        statistics = [p + name for p, layer in leaves(layers) for name in layer.statistics]
        self._store = Store(weights, statistics, placement.home)
        self._model = Model({"": self._store}, dtype, placement, clock)

    def _architecture(self, shape: tuple[Any, ...] = ()) -> Architecture:
        """The record; in a network of open width, the one for an input of this shape."""
        recorded = self._recorded  # read once: another thread may be at another width
        if self._open_layers and shape and (not recorded or recorded.n_in != shape[-1]):
            width = whole_number("the number of features", shape[-1], 1, WIDEST)
            recorded = record(self._open_layers, self._store.weights(), width, self._model.dtype)
            self._recorded = recorded
            self._model.forget()
        if recorded is None:
            raise ValueError("the layers do not tell the width of the input: give Sequential n_in=")
        return recorded

    @property
    def n_in(self) -> int:
        return self._architecture().n_in

    @property
    def n_out(self) -> int:
        return self._architecture().n_out

    def __call__(self, x: Any) -> Array:
        """The output for examples along the last axis, in the library and on the device of `x`."""
        is_recorded = recording.active()
        if not is_recorded and (y := self._store.shortcut(x)) is not None:
            return y
        if is_recorded or isinstance(x, Recorded):
            x = x if isinstance(x, Recorded) else lift(host_array(x, "x"), self._model.dtype)
            outputs = recording.current().apply(self._architecture(x.shape), self._store, x)
            return Recorded(outputs[-1], x.ndim)
        if (
            type(x) is np.ndarray
            and x.ndim > 2
            and x.size > _LARGEST_COPY
            and not x.flags.c_contiguous
        ):
            return self._in_slabs(x)
        architecture, given, rows = self._prepared(x)
        y = inference.forward(architecture, self._store, self._model.placement, rows)
        return _shaped(y, given, x)

    def _in_slabs(self, x: Array) -> Array:
        """Making a matrix of a strided array copies it, so take a part of it at a time."""
        architecture = self._architecture(x.shape)
        check_width(x.shape, architecture.n_in)
        y = np.empty((*x.shape[:-1], architecture.n_out), self.dtype)
        count = _LARGEST_COPY // x[0].size
        for start in range(0, len(x), max(1, count)):
            slab = slice(start, start + count) if count else start
            y[slab] = self(x[slab])
        return y

    def eager(self, x: Any) -> Array:
        """The same as calling it, with each operation run directly by the library of `x`."""
        architecture, given, rows = self._prepared(x)
        return _shaped(inference.eager(architecture, self._store, rows), given, x)

    def activations(self, x: Any, training: bool = False) -> list[Array]:
        """Each layer's output by position; with `training`, as the next step would see it."""
        architecture, given, rows = self._prepared(x)
        clock = self._model.clock
        key = subkey(np.array([step_key(clock.seed, clock.step)], np.uint32), 0).item()
        outputs = inference.activations(architecture, self._store, rows, key if training else None)
        return [_shaped(output, given, x) for output in outputs]

    def jacobian(self, x: Any) -> Array:
        """The derivative of each output by each input: (rows, n_out, n_in)."""
        architecture, given, rows = self._prepared(x)
        slopes = inference.jacobian(architecture, self._store, self._model.placement, rows)
        return _shaped(slopes, given, x)

    def to_onnx(self, path: PathLike, literal: bool = False) -> None:
        """Write what calling it computes as an ONNX file, atomically, for any number of rows.

        `literal` spells out norms and activations, with their guards against overflow.
        """
        from mlpcore.export import networks

        networks.write(self, path, literal)

    def _prepared(self, x: Any) -> tuple[Architecture, tuple[int, ...], Array]:
        if recording.active():
            raise RecordingError(
                "eager, activations and jacobian cannot be recorded, so they would have no "
                "gradient: in an objective, call the network or derivative(network, column)"
            )
        array = real_array(x, "x")
        architecture = self._architecture(tuple(array.shape))
        return architecture, tuple(array.shape[:-1]), as_rows(array, architecture.n_in)

    def _objective(self, loss: str | Loss, x: Any) -> recording.Objective:
        shape: tuple[int, ...] = ()
        if self._recorded is None:
            with suppress(ValueError):  # an iterable of batches, which has no shape
                shape = np.shape(x)
        return Supervised(self._architecture(shape), self._store, loss)

    def _describe(self, contents: Contents, prefix: str = "") -> dict[str, Any]:
        architecture = self._architecture()
        custom = [part for part in architecture.leaves() if part.kind == "custom"]
        weights = weights_by_layer(contents.section()) if custom else {}
        for part in custom:
            probe = probes.make(part, weights.get(prefix + part.prefix, {}))
            contents.add(f"probe {prefix}{part.prefix}", probe)
        return {
            "kind": "MLP" if isinstance(self, MLP) else "Sequential",
            "dtype": architecture.dtype,
            "n_in": architecture.n_in,
            "layers": [part.description for part in architecture.parts],
        }

    def __getstate__(self) -> dict[str, Any]:
        # A user's code may not pickle, so only its record travels, at the width last used.
        parts = self._recorded.leaves() if self._recorded else ()
        custom = any(part.kind == "custom" for part in parts)
        return vars(self) | ({"_open_layers": ()} if custom else {})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        memo[id(self._recorded)], memo[id(self._open_layers)] = self._recorded, self._open_layers
        twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return twin

    def __copy__(self) -> Self:
        return self.copy()

    def __repr__(self) -> str:
        store = self._store
        sizes = {k: math.prod(s) for k, s in store.shapes.items() if k not in store.statistics}
        total = f"{sum(sizes.values()):,} parameters"
        head = f"{type(self).__name__}: {total}, {self._model.dtype}, on {self.device}"
        rows = list(_table(self._recorded.parts, sizes)) if self._recorded else []
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ([*map(str.ljust, row[:3], widths), row[3].rjust(widths[3])] for row in rows)
        return "\n".join([head, *("  ".join(["", *cells]).rstrip() for cells in lines)])


def _table(parts: Sequence[Part], sizes: Mapping[str, int]) -> Iterator[tuple[str, str, str, str]]:
    for part in parts:
        count = sum(sizes.get(part.prefix + name, 0) for name in part.training.inputs())
        yield (
            part.prefix[:-1],
            part.name,
            f"{part.n_in} -> {part.n_out}",
            f"{count:,}" if count else "",
        )
        yield from _table(part.inside, sizes)


def _shaped(result: Array, leading: tuple[int, ...], x: Any) -> Array:
    if len(leading) != 1:
        result = dispatch.place_of(result).xp.reshape(result, (*leading, *result.shape[1:]))
    return dispatch.like(result, x)


class MLP(Sequential):
    """Hidden blocks of Linear, norm, activation and dropout, then a Linear.

    `activation` is a name, a function `f(xp, z)`, or a list with one for each hidden layer.
    `norm` is "batch", "layer", "rms" or None. Other keywords are those of `Sequential`.
    """

    def __init__(
        self,
        widths: Sequence[int],
        activation: str | ActivationFunction | Sequence[str | ActivationFunction] = "relu",
        norm: str | None = None,
        *,
        dropout: float = 0.0,
        output_activation: str | ActivationFunction | None = None,
        init: str | Initializer = "auto",
        dtype: Any = "float32",
        device: str = "auto",
        precision: str = "full",
        compile: bool | str = "auto",
        seed: int | None = None,
    ) -> None:
        if isinstance(widths, str) or np.ndim(widths) != 1 or len(widths) < 2:
            raise ValueError(
                f"widths must list the input, any hidden layers and the output, not {widths!r}"
            )
        widths = [whole_number("each width", width, 1, WIDEST) for width in widths]
        hidden = len(widths) - 2
        if isinstance(activation, list | tuple):
            activations = [Activation(f) for f in activation]
        else:
            activations = [Activation(activation)] * hidden  # type: ignore[arg-type]
        if len(activations) != hidden:
            raise ValueError(
                f"{len(activations)} activations were given for {hidden} hidden layers"
            )
        norms = {"batch": BatchNorm, "layer": LayerNorm, "rms": RMSNorm}
        normalize, drop = None if norm is None else choose("norm", norm, norms), Dropout(dropout)
        layers: list[Layer] = []
        for n_in, n_out, nonlinearity in zip(widths, widths[1:], activations, strict=False):
            layers += [
                Linear(n_in, n_out),
                *([normalize(n_out)] if normalize else []),
                nonlinearity,
            ]
            layers += [drop] if drop.p else []
        layers.append(Linear(widths[-2], widths[-1]))
        layers += [] if output_activation is None else [Activation(output_activation)]
        super().__init__(
            layers,
            init=init,
            dtype=dtype,
            device=device,
            precision=precision,
            compile=compile,
            seed=seed,
        )
