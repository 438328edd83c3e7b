"""The graph of one training step: gather a batch, differentiate its loss, and update."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.gradients import gradients
from mlpcore.backends.graph.nodes import Graph, Node, Rows, substitute
from mlpcore.backends.graph.recorded import Recorded, placeholder
from mlpcore.optimizers import Optimizer
from mlpcore.store import AVERAGED, TRAINED, slot_key
from mlpcore.training.recording import LOSS, VALUE, WEIGHT, Task

DIVERGED = "diverged"
_AVERAGING_SLOTS = {TRAINED: True, AVERAGED: False}


def table_axis(axis: Rows) -> Rows:
    return Rows(f"all {axis.name}")


def order_name(axis: Rows) -> str:
    return f"order/{axis.name}"


@dataclass
class Update:
    graph: Graph
    in_place: frozenset[str]
    slots: dict[str, dict[str, bool]]
    """The state of each weight that the loss depends on, as `Optimizer.slots` gives it."""


def learned_inputs(task: Task) -> dict[str, Node]:
    inputs = Graph(loss=task.graph[LOSS]).inputs()
    if not (used := {key: inputs[key] for key in task.learned if key in inputs}):
        raise ValueError("the loss does not depend on any weight that is being trained")
    return used


def build_update(task: Task, optimizer: Optimizer) -> Update:
    """Nothing that is not finite is ever written: it sets `DIVERGED`, which stops later steps."""
    shown = learned_inputs(task)
    averaging = optimizer.average is not None
    weights = {
        key: prim.input_(slot_key(key, TRAINED), n.shape, n.dtype) if averaging else n
        for key, n in shown.items()
    }
    graph = substitute(task.graph, weights | _gathered(task.graph))
    loss, stopped = Recorded(graph[LOSS]), placeholder(DIVERGED, (1, 1), "bool")
    sound = xp.isfinite(loss) & ~stopped
    guard = _Guard(sound & (Recorded(graph[WEIGHT]) > 0) if WEIGHT in graph else sound)

    dtype = next(iter(weights.values())).dtype
    settings = {name: placeholder(f"setting/{name}", (1, 1), dtype) for name in optimizer.settings}
    slopes = list(map(Recorded, gradients(loss.node, list(weights.values()))))
    if optimizer.clip is not None:
        slopes = clipped(slopes, settings["clip"])
    slots = {}
    for (key, weight), slope in zip(weights.items(), slopes, strict=True):
        hidden = key in task.hidden and 1 not in weight.shape
        slots[key] = optimizer.slots(hidden) | (_AVERAGING_SLOTS if averaging else {})
        state = {
            slot: placeholder(slot_key(key, slot), weight.shape if whole else (1, 1), dtype)
            for slot, whole in slots[key].items()
        }
        new, new_state = optimizer.update(xp, Recorded(weight), slope, state, settings, hidden)
        if averaging:
            count, average = state[AVERAGED] + 1, Recorded(shown[key])
            new_state = {**new_state, TRAINED: new, AVERAGED: count}
            # A plain mean at first, so that the starting weights leave no trace.
            new = average + xp.maximum(settings["average_rate"], 1 / count) * (new - average)
        guard.write({key: new} | {slot_key(key, slot): v for slot, v in new_state.items()})
    reported = {
        name: n for name, n in graph.items() if name in (LOSS, WEIGHT) or name.startswith(VALUE)
    }
    for key in graph:
        if key not in reported:  # a statistic
            guard.write({key: Recorded(graph[key])})

    diverged = ~sound | (guard.refused > 0)
    reported[LOSS] = xp.where(diverged, xp.nan, loss).node
    written = guard.written | {DIVERGED: diverged.node}
    return Update(Graph(reported | written), frozenset(written), slots)


def _gathered(graph: Graph) -> dict[str, Node]:
    return {
        name: prim.gather(
            prim.input_(name, (table_axis(n.rows), n.width), n.dtype),
            prim.input_(order_name(n.rows), (n.rows, 1), "int64"),
        )
        for name, n in graph.inputs().items()
        if isinstance(n.rows, Rows)
    }


def clipped(slopes: Sequence[Recorded], limit: Recorded) -> list[Recorded]:
    """Scaled so that their joint norm is at most `limit`. In float64, squares do not overflow."""
    norm = xp.sqrt(sum(xp.sum(xp.astype(g, xp.float64) ** 2) for g in slopes))
    scale = xp.astype(xp.minimum(limit / norm, 1), limit.dtype)
    return [g * scale for g in slopes]


class _Guard:
    """Collects a step's writes, each of which happens only if `allowed` and finite."""

    def __init__(self, allowed: Recorded) -> None:
        self.allowed = allowed
        self.written: dict[str, Node] = {}
        self.refused = xp.zeros((1, 1), dtype=xp.float32)

    def write(self, values: Mapping[str, Recorded]) -> None:
        """A weight, then its state: their elements are kept or refused together."""
        first = next(iter(values.values()))
        alike = [v for v in values.values() if v.shape == first.shape]
        keep = self.allowed
        if first.node.dtype in prim.FLOATS:
            # One comparison for each element tests both.
            bound = xp.astype(xp.where(self.allowed, xp.inf, 0.0), first.dtype)
            keep = xp.abs(sum(alike[1:], first)) < bound
            self.refused += xp.sum(xp.where(keep, 0, xp.astype(self.allowed, first.dtype)))
        for name, value in values.items():
            old = placeholder(name, value.shape, value.node.dtype)
            condition = keep if value.shape == first.shape else self.allowed
            self.written[name] = xp.where(condition, value, old).node
