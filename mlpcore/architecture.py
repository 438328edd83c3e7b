"""A stack of layers, recorded once. Every path that runs a network uses this record."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.gradients import crosses_rows
from mlpcore.backends.graph.nodes import Graph, Node, Rows, ordered, reduces_rows, substitute
from mlpcore.backends.graph.recorded import Recorded, RecordingError, lift, placeholder, with_shape
from mlpcore.backends.locks import cached_property
from mlpcore.initial import leaves
from mlpcore.layers import BUILT_IN, WIDEST, Activation, Dropout, Embedding, Layer, Residual
from mlpcore.names import whole_number
from mlpcore.randomness import subkey
from mlpcore.store import weights_by_layer

ROWS = Rows()
# A layer's weights are named as variables are, so these two cannot clash with one.
INPUT, KEY, OUTPUT = "/input", "/key", "/output"
MOST_ID_COLUMNS = 4096


@dataclass(frozen=True)
class Part:
    """One recorded layer. It holds none of the user's code, so it pickles whatever that was."""

    prefix: str
    description: dict[str, Any]
    """The layer's kind and settings, as JSON."""
    n_in: int
    n_out: int
    statistics: tuple[str, ...] = ()
    inference: Graph = field(default_factory=Graph)
    training: Graph = field(default_factory=Graph)
    inside: tuple[Part, ...] = ()

    @property
    def kind(self) -> str:
        return str(self.description["layer"])

    @property
    def name(self) -> str:
        return str(self.description.get("f") or self.description.get("name") or self.kind)


@dataclass
class Pass:
    """One application of a network: each layer's output, and its statistics after the batch."""

    outputs: list[Node] = field(default_factory=list)
    statistics: dict[str, Node] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Architecture:
    parts: tuple[Part, ...]
    dtype: str

    @property
    def n_in(self) -> int:
        return self.parts[0].n_in

    @property
    def n_out(self) -> int:
        return self.parts[-1].n_out

    def leaves(self) -> Iterator[Part]:
        waiting = list(reversed(self.parts))
        while waiting:
            part = waiting.pop()
            waiting += reversed(part.inside)
            if not part.inside:
                yield part

    def input(self, name: str = "x") -> Node:
        return prim.input_(name, (ROWS, self.n_in), self.dtype)

    @cached_property
    def forward(self) -> Graph:
        return Graph(y=self.apply(self.input()).outputs[-1])

    @cached_property
    def widest(self) -> int:
        """Of the input and the layers' outputs."""
        return max(self.n_in, *(part.n_out for part in self.leaves()))

    @cached_property
    def widest_inside(self) -> int:
        """With the values inside layers too."""
        return max(self.n_in, *(n.width for n in self.forward.nodes() if n.rows == ROWS))

    @cached_property
    def row_work(self) -> int:
        """The multiply-adds for one row, and one for each value."""
        nodes = [n for n in self.forward.nodes() if n.rows == ROWS]
        return sum(n.width * (n.args[0].width if n.op == "matmul" else 1) for n in nodes)

    def apply(
        self,
        x: Node,
        key: Node | None = None,
        frozen: frozenset[str] = frozenset(),
        scope: str = "",
    ) -> Pass:
        """The network on `x`, with `scope` before its keys. A random `key` asks for training mode.

        A layer with `frozen` statistics runs as at inference.
        """
        result, order = Pass(), {part.prefix: i for i, part in enumerate(self.leaves())}

        def through(part: Part, h: Node) -> Node:
            if part.inside:
                inner = functools.reduce(lambda value, each: through(each, value), part.inside, h)
                return prim.elementwise("add", h, inner)
            prefix = scope + part.prefix
            trains = key is not None and frozen.isdisjoint(prefix + s for s in part.statistics)
            graph = part.training if trains else part.inference
            values = {
                name: prim.input_(prefix + name, n.shape, n.dtype)
                for name, n in graph.inputs().items()
            }
            if key is not None and KEY in values:
                values[KEY] = subkey(Recorded(key), order[part.prefix]).node
            applied = substitute(graph, values | {INPUT: h}, {ROWS: h.rows})
            result.statistics |= {prefix + s: n for s, n in applied.items() if s != OUTPUT}
            return applied[OUTPUT]

        for part in self.parts:
            result.outputs.append(x := through(part, x))
        return result


# Networks of one form share a record, and so all that is worked out from it.
_shared: WeakValueDictionary[Hashable, Architecture] = WeakValueDictionary()


@dataclass
class _EmbeddingBudget:
    """Recording an Embedding takes time for each column, which a tiny file could ask for."""

    id_columns: int = 0
    columns: int = 0

    def spend(self, layer: Embedding, width: int) -> int:
        """Gives the width that it leaves."""
        ids = width if layer.columns is None else len(layer.columns)
        self.id_columns += ids
        self.columns += width
        if self.id_columns > MOST_ID_COLUMNS or self.columns > 4 * WIDEST:
            raise ValueError(
                f"Embedding layers may take {MOST_ID_COLUMNS:,} columns of ids, "
                f"and {4 * WIDEST:,} columns of any kind, in all"
            )
        return width + ids * (layer.size - 1)


def checked_input_width(layers: Sequence[Layer], n_in: int | None) -> tuple[int | None, bool]:
    """`n_in`, or else the width that the layers imply, and whether it is certain."""
    if n_in is None:
        width, certain = _declared_width(layers)
    else:
        width, certain = whole_number("n_in", n_in, 1, WIDEST), True
    if width is not None and certain:
        _check_first_embeddings(layers, width)
    return width, certain


def _check_first_embeddings(layers: Sequence[Layer], width: int) -> None:
    """Their widths are known without recording, and so before any weight is drawn."""
    budget = _EmbeddingBudget()
    for layer in layers:
        if not isinstance(layer, Embedding):
            return
        width = budget.spend(layer, width)


def record(
    layers: Sequence[Layer], weights: Mapping[str, NDArray[Any]], n_in: int, dtype: str
) -> Architecture:
    """Record `layers` on `n_in` features. Only the shapes and dtypes of `weights` matter."""
    key = _identity(layers, weights, n_in, dtype)
    if (found := _shared.get(key)) is not None:
        return found
    by_layer = weights_by_layer(weights)
    recorded = Architecture(_stack(layers, "", n_in, dtype, by_layer, _EmbeddingBudget()), dtype)
    return recorded if key is None else _shared.setdefault(key, recorded)


def _identity(
    layers: Sequence[Layer], weights: Mapping[str, NDArray[Any]], n_in: int, dtype: str
) -> Hashable:
    """All that a record depends on, or None: a user's code may depend on anything."""
    described = {prefix: describe(layer) for prefix, layer in leaves(layers)}
    if any(description["layer"] == "custom" for description in described.values()):
        return None
    return repr(described), n_in, dtype, *((key, w.shape, w.dtype) for key, w in weights.items())


def _stack(
    layers: Sequence[Layer],
    outer: str,
    width: int,
    dtype: str,
    by_layer: Mapping[str, Mapping[str, NDArray[Any]]],
    budget: _EmbeddingBudget,
) -> tuple[Part, ...]:
    """Not a closure: one that calls itself would keep the weights until the next collection."""
    parts = []
    for position, layer in enumerate(layers):
        prefix = f"{outer}{position}."
        if isinstance(layer, Embedding):
            budget.spend(layer, width)
        if isinstance(layer, Residual):
            inside = _stack(layer.layers, prefix, width, dtype, by_layer, budget)
            if inside[-1].n_out != width:
                raise ValueError(
                    f"layer {prefix[:-1]} (Residual) must give back the {width} features "
                    f"that it takes, not {inside[-1].n_out}"
                )
            description = {"layer": "Residual", "layers": [p.description for p in inside]}
            parts.append(Part(prefix, description, width, width, inside=inside))
        else:
            parts.append(record_layer(layer, prefix, by_layer.get(prefix, {}), width, dtype))
        width = parts[-1].n_out
    return tuple(parts)


def record_layer(
    layer: Layer, prefix: str, weights: Mapping[str, NDArray[Any]], n_in: int, dtype: str
) -> Part:
    description = describe(layer)
    label = f"layer {prefix[:-1]} ({description.get('name', description['layer'])})"
    if getattr(layer, "n_in", None) not in (None, n_in):
        raise ValueError(f"{label} takes {layer.n_in} features, but is given {n_in}")
    if unknown := [name for name in layer.statistics if name not in weights]:
        raise ValueError(f"{label} lists {unknown} as statistics, but its init does not give them")
    h = placeholder(INPUT, (ROWS, n_in), dtype)
    held = {name: placeholder(name, w.shape, w.dtype.name) for name, w in weights.items()}
    try:
        output = _layer_output(layer.forward(xp, held, h), dtype)
        training = inference = Graph({OUTPUT: output})
        if crosses_rows(output, h.node) or _knows_its_batch(output):
            raise RecordingError(
                "at inference a row's output may depend on that row alone: reduce with axis=-1, "
                "and keep batch statistics to forward_training"
            )
        if type(layer).forward_training is not Layer.forward_training:
            returned = layer.forward_training(xp, held, h, placeholder(KEY, (), "uint32"))
            if not isinstance(returned, tuple):
                raise ValueError("forward_training must return (output, new statistics or {})")
            trained, moved = returned
            training = Graph({OUTPUT: _layer_output(trained, dtype)})
            if training[OUTPUT].shape != output.shape or moved.keys() - set(layer.statistics):
                raise ValueError(
                    "forward_training must give the width that forward does, "
                    "and update only the weights named in `statistics`"
                )
            for name, value in moved.items():
                new = lift(value, held[name].node.dtype).node
                training[name] = with_shape(new, held[name].shape).node
    except (RecordingError, ValueError) as error:
        kind = RecordingError if isinstance(error, RecordingError) else ValueError
        raise kind(f"{label}: {error}") from error
    return Part(prefix, description, n_in, output.width, layer.statistics, inference, training)


def _layer_output(value: object, dtype: str) -> Node:
    shape = getattr(value, "shape", None)
    if not isinstance(value, Recorded) or value.ndim != 2 or value.node.rows != ROWS:
        found = type(value).__name__ if shape is None else f"shape {shape}"
        raise ValueError(f"its output must have shape (rows, features), not {found}")
    if value.node.width > WIDEST:
        raise ValueError(f"its output may be {WIDEST:,} features wide at most")
    return prim.astype(value.node, dtype)


def _knows_its_batch(output: Node) -> bool:
    """Whether `output` uses the number of rows, or a row's place among them."""
    return any(
        n.op == "row_count" or (n.op == "row_index" and n.rows == ROWS) or reduces_rows(n)
        for n in ordered([output])
    )


def _plain(setting: object) -> object:
    """A setting in the types that JSON has, where there is one."""
    if isinstance(setting, np.generic):
        return setting.item()
    return list(setting) if isinstance(setting, tuple) else setting


def describe(layer: Layer) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if dataclasses.is_dataclass(instance := cast(Any, layer)):
        names = (f.name for f in dataclasses.fields(instance) if f.init and f.name != "initializer")
        settings = {name: _plain(getattr(layer, name)) for name in names}
    if type(layer) is Activation and callable(layer.f):
        function = getattr(layer.f, "func", layer.f)
        return {"layer": "custom", "name": getattr(function, "__name__", type(function).__name__)}
    if type(layer) in BUILT_IN.values():
        return {"layer": type(layer).__name__, **settings}
    plain = {name: v for name, v in settings.items() if isinstance(v, int | float | str | None)}
    return {"layer": "custom", "name": type(layer).__name__, "settings": plain}


def _declared_width(layers: Sequence[Layer]) -> tuple[int | None, bool]:
    """The input width that the first layer with an opinion implies, and whether that is certain."""
    added, factor, certain = 0, 1, True
    for layer in layers:
        width = getattr(layer, "n_in", None)
        if isinstance(layer, Residual):
            width, sure = _declared_width(layer.layers)
            certain &= sure
        if width is not None:
            return max(1, (width - added) // factor), certain
        if isinstance(layer, Embedding) and layer.columns is None:
            added, factor = added * layer.size, factor * layer.size
        elif isinstance(layer, Embedding):
            added += len(layer.columns or ()) * (layer.size - 1)
        elif not isinstance(layer, Dropout | Residual):
            certain &= describe(layer)["layer"] != "custom"
    return None, False
