"""A model file that also says where a `fit` stood, so that it can go on exactly."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mlpcore import container, schedules
from mlpcore.backends.graph.nodes import Graph
from mlpcore.container import Contents
from mlpcore.optimizers import Optimizer
from mlpcore.training.epochs import Position
from mlpcore.training.history import History
from mlpcore.training.problem import Model
from mlpcore.training.snapshot import Snapshot

# Between two saves pass this many times as long as the last one took.
_PATIENCE = 20


@dataclass
class RunState:
    history: History = field(default_factory=History)
    position: Position = field(default_factory=Position)
    best: Snapshot | None = None
    stopped: bool = False


def digest(graph: Graph) -> str:
    return hashlib.sha256(repr(graph.listing()).encode()).hexdigest()


def describe_optimizer(optimizer: Optimizer) -> str:
    lr = optimizer.lr
    rate = (schedules.identity(lr), float(lr(0)), float(lr(1))) if callable(lr) else float(lr)
    settings = {name: float(value) for name, value in optimizer.settings.items()}
    return repr((type(optimizer).__name__, rate, settings, getattr(optimizer, "nesterov", None)))


class Checkpoint:
    def __init__(
        self,
        path: str | os.PathLike[str],
        model: Model,
        contents: Callable[[], Contents],
        identity: dict[str, Any],
    ) -> None:
        """`identity` names each thing that must be the same for a run to be the same run."""
        self.path, self.model, self.contents, self.identity = Path(path), model, contents, identity
        self._due = 0.0

    def resume(self) -> RunState:
        if not self.path.exists():
            self.save(state := RunState())  # an unwritable path fails now, not after hours
            return state
        found = container.read(self.path)
        with container.reading(self.path):
            run = found.header.get("fit")
            other = [k for k, v in self.identity.items() if run and run["identity"].get(k) != v]
        if run is None or other:
            problem = f"was made with another {other[0]}" if run else "is a model, not a checkpoint"
            raise ValueError(
                f"{self.path} {problem}. It is left as it was: delete it, or choose another path"
            )
        with container.reading(self.path):
            best = run["best"] and Snapshot.read(found.section("best"), run["best"])
            state = RunState(
                History(**run["history"]), Position(**run["position"]), best, run["stopped"]
            )
            Snapshot.read(found.section(), found.header["training"]).restore(self.model)
        return state

    def save_if_due(self, state: RunState) -> None:
        if time.monotonic() >= self._due:
            self.save(state)

    def save(self, state: RunState) -> None:
        began, contents = time.monotonic(), self.contents()
        contents.header["fit"] = {
            "identity": self.identity,
            "history": asdict(state.history),
            "position": asdict(state.position),
            "best": state.best and state.best.counters(),
            "stopped": state.stopped,
        }
        contents.add("best", state.best.arrays if state.best else {})
        container.write(self.path, contents)
        self._due = began + _PATIENCE * (time.monotonic() - began)
