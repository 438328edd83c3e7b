"""A model file that also says where a `fit` stood, so that it can go on exactly."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from mlpcore import container
from mlpcore.container import Contents
from mlpcore.training.epochs import Position
from mlpcore.training.history import History
from mlpcore.training.identity import Identity
from mlpcore.training.model import Model
from mlpcore.training.snapshot import Snapshot

# Between two saves pass this many times as long as the last one took.
_PATIENCE = 20


@dataclass
class RunState:
    history: History = field(default_factory=History)
    position: Position = field(default_factory=Position)
    best: Snapshot | None = None


class Checkpoint:
    def __init__(
        self,
        path: str | os.PathLike[str],
        model: Model,
        contents: Callable[[], Contents],
        identity: Identity,
    ) -> None:
        self.path, self.model, self.contents, self.identity = Path(path), model, contents, identity
        self._due = 0.0

    def resume(self) -> RunState:
        """Put the model where the file's run stood. Without a file, the run begins."""
        if not self.path.exists():
            return RunState()
        found = container.read(self.path)
        if (run := found.header.get("fit")) is None:
            raise self._refusal("is a model, not a checkpoint")
        with container.reading(self.path):
            last = Snapshot.read(found.section(), found.header["training"])
            best = run["best"] and Snapshot.read(found.section("best"), run["best"])
            other = self.identity.difference(run["identity"], [last, best] if best else [last])
        if other:
            raise self._refusal(f"was made with another {other}")
        with container.reading(self.path):
            state = RunState(History(**run["history"]), Position(**run["position"]), best)
            last.restore(self.model)
        self.identity.adopt(run["identity"])
        return state

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{self.path} {reason}. It is left as it was: delete it, or choose another path"
        )

    @contextmanager
    def keeping(self, state: RunState) -> Iterator[None]:
        """Around a run, which changes `state`."""
        self.save(state)  # an unwritable path fails now, not after hours
        try:
            yield
            self.save(state)
        except BaseException:
            self.identity.note_interruption()
            raise

    def save_if_due(self, state: RunState) -> None:
        if time.monotonic() >= self._due:
            self.save(state)

    def save(self, state: RunState) -> None:
        began, contents = time.monotonic(), self.contents()
        contents.header["fit"] = {
            "identity": self.identity.written(),
            "history": asdict(state.history),
            "position": asdict(state.position),
            "best": state.best and state.best.counters(),
        }
        contents.add("best", state.best.arrays if state.best else {})
        container.write(self.path, contents)
        self._due = began + _PATIENCE * (time.monotonic() - began)
