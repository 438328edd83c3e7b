"""Recording an objective: the networks that it calls, and the graph of its loss."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any

from mlpcore.architecture import Architecture, Pass
from mlpcore.backends.graph import namespace
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.memo import RememberingNamespace
from mlpcore.backends.graph.nodes import Axis, Graph, Node, Rows, reduces_rows, substitute
from mlpcore.backends.graph.recorded import Recorded, RecordingError, lift, placeholder
from mlpcore.backends.locks import cached_property
from mlpcore.randomness import subkey
from mlpcore.store import Store
from mlpcore.training.work import Work

Objective = Callable[[Any, Any, dict[str, Any]], Any]
STEP_KEY = prim.input_("step key", (1, 1), "uint32")
LOSS, WEIGHT = "loss", "/total weight"
VALUE = "value/"
"""A further result of an objective is named by this, one digit for its ndim, and its own name."""
_XP = RememberingNamespace(namespace)


@dataclass
class Recording:
    """A function being recorded. Its weights are inputs, named by their store's prefix and key."""

    stores: dict[str, Store]
    changing: frozenset[str] = frozenset()
    """The weights and statistics that a training step changes. Empty at inference."""
    statistics: dict[str, Node] = field(default_factory=dict)
    hidden: set[str] = field(default_factory=set)
    """The matrices of Linear layers other than each network's last."""
    depth: int = 0
    """How many calls of `derivative` are open."""
    stands_for: dict[Axis, Axis] = field(default_factory=dict)
    """The number of fixed points behind each axis that `derivative` has made for them."""
    _calls: dict[tuple[str, object], int] = field(default_factory=dict)

    def apply(self, architecture: Architecture, store: Store, x: Recorded) -> list[Node]:
        """Each layer's output. A network that is not a member is read, and never trained."""
        if x.shape[-1:] != (architecture.n_in,):
            raise ValueError(
                f"the network takes a batch of shape (rows, {architecture.n_in}), not {x.shape}"
            )
        scope = self.scope(store)
        # One dropout mask for each network and row axis, so that a derivative fits its function.
        rows = self.stands_for.get(x.node.rows, x.node.rows) if self.depth else x.node.rows
        call = self._calls.setdefault((scope, rows), len(self._calls))
        applied, hidden = _applied(architecture, x.node, scope, self.changing, call)
        self.hidden |= hidden
        if applied.statistics and not self.depth:
            self.statistics |= substitute(applied.statistics, self.statistics)
        return applied.outputs

    def scope(self, store: Store) -> str:
        for prefix, known in self.stores.items():
            if known is store:
                return prefix
        self.stores[prefix := f"captured {len(self.stores)}."] = store
        return prefix

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function`, with every network that it calls recorded here."""
        context = copy_context()  # left in C, so that Ctrl-C cannot leave the recording open
        context.run(_current.set, self)
        return context.run(function, *arguments)


_current: ContextVar[Recording | None] = ContextVar("recording", default=None)
active = _current.get
"""The recording in progress, or None. A built-in, since every call of a network asks."""


def weight(store: Store, key: str) -> Recorded:
    """One of a store's arrays, in the function that is being recorded."""
    return placeholder(current().scope(store) + key, store.shapes[key], store.dtypes[key])


def current() -> Recording:
    if (recording := active()) is None:
        raise RecordingError(
            "a network can be called in an objective or a loss, but not inside a layer: "
            "use Residual, or give the layer weights of its own"
        )
    return recording


@functools.lru_cache(maxsize=64)
def _applied(
    architecture: Architecture, x: Node, scope: str, changing: frozenset[str], call: int
) -> tuple[Pass, set[str]]:
    """Remembered, since `step` records its objective again each time."""
    parts = list(architecture.leaves())
    own = {scope + part.prefix + name for part in parts for name in part.inference.inputs()}
    statistics = {scope + part.prefix + name for part in parts for name in part.statistics}
    key = None if changing.isdisjoint(own) else subkey(Recorded(STEP_KEY), call).node
    x = prim.astype(x, architecture.dtype)
    matrices = [f"{scope}{part.prefix}weight" for part in parts if part.kind == "Linear"]
    return architecture.apply(x, key, frozenset(statistics - changing), scope), set(matrices[:-1])


@dataclass
class Task:
    """A recorded objective."""

    graph: Graph
    """`LOSS`, a weighted mean's `WEIGHT`, further values, and new statistics by their keys."""
    stores: dict[str, Store]
    learned: tuple[str, ...]
    hidden: frozenset[str]

    @cached_property
    def forward_work(self) -> Work:
        return Work(self.graph)

    def work(self, rows: Mapping[Rows, int]) -> int:
        """Roughly the multiply-adds of a training step on batches of these sizes."""
        return 3 * self.forward_work.operations(rows)

    @cached_property
    def rows_are_independent(self) -> bool:
        """Whether no row's values depend on the rest of its batch, or on its place there."""
        of_batch: set[Node] = set()
        for node in self.graph.nodes():
            if node is not self.graph.get(WEIGHT) and (
                _sees_the_batch(node) or not of_batch.isdisjoint(node.args)
            ):
                if isinstance(node.rows, Rows):
                    return False
                of_batch.add(node)
        return True

    def weight_keys(self) -> frozenset[str]:
        """Every weight of the networks that it reads."""
        return frozenset(p + key for p, store in self.stores.items() for key in store.shapes)


def _sees_the_batch(node: Node) -> bool:
    if node.op in ("row_index", "gather"):
        return isinstance((node.args[0] if node.args else node).rows, Rows)
    return node.op == "row_count" or reduces_rows(node)


def record(
    objective: Objective,
    model: object,
    data: dict[str, Any],
    stores: Mapping[str, Store],
    learned: tuple[str, ...] = (),
    statistics: frozenset[str] = frozenset(),
) -> Task:
    recording = Recording(dict(stores), statistics.union(learned))
    result = recording.run(objective, _XP, model, data)
    results = dict(result) if isinstance(result, Mapping) else {LOSS: result}
    loss = results.pop(LOSS, None)
    if not isinstance(loss, Recorded) or loss.node.shape != (1, 1):
        found = f"shape {loss.shape}" if isinstance(loss, Recorded) else f"{result!r:.80}"
        raise ValueError(
            "an objective must return a scalar computed with xp, such as xp.mean(...), "
            f'or a dict with one under "loss"; not {found}'
        )
    if not all(isinstance(name, str) for name in results):
        raise TypeError(f"an objective's values need names as keys, not {list(results)}")
    if loss.node.dtype not in prim.FLOATS:
        loss = lift(loss, "float64")
    graph = Graph({LOSS: loss.node})
    for name, value in results.items():
        try:
            value = lift(value)
        except (TypeError, ValueError) as error:
            raise RecordingError(f"the objective's {name!r} is not an array: {error}") from None
        graph[name if name == WEIGHT else f"{VALUE}{value.ndim}{name}"] = value.node
    graph |= recording.statistics
    return Task(graph, recording.stores, learned, frozenset(recording.hidden))


def handed_back(name: str, matrix: Any) -> tuple[str, Any]:
    """A further value under the name and in the shape that the objective gave it."""
    ndim, label = int(name[len(VALUE)]), name[len(VALUE) + 1 :]
    return label, matrix.item() if ndim == 0 else matrix.reshape(-1) if ndim == 1 else matrix
