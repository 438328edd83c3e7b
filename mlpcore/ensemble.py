"""Many networks of one shape, trained and run together."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import numpy as np

from mlpcore import container
from mlpcore.backends import dispatch
from mlpcore.backends.cpu.host import thread_count
from mlpcore.backends.cpu.sharing import threads_limited
from mlpcore.backends.dispatch import Array
from mlpcore.container import Contents, PathLike
from mlpcore.inputs import real_array
from mlpcore.names import choose, whole_number
from mlpcore.network import Sequential
from mlpcore.randomness import generator
from mlpcore.side_by_side import SideBySide
from mlpcore.training.history import History
from mlpcore.training.progress import ProgressBar

# Options of `fit` that may be a list with an item for each member.
_PER_MEMBER = ("batches", "optimizer", "rows", "validation", "callback", "stop")


class Ensemble(Sequence[Sequential]):
    """Its members stay ordinary networks: index it to take one out."""

    def __init__(self, networks: Sequence[Sequential]) -> None:
        members = list(networks)
        if not members or not all(isinstance(member, Sequential) for member in members):
            raise TypeError("an Ensemble takes a list of networks: [MLP(..., seed=s) for s in ...]")
        if len(set(map(id, members))) < len(members):
            raise ValueError("each member must be a network of its own, with its own seed")
        for position, member in enumerate(members):
            if _form(member) != _form(members[0]):
                raise ValueError(
                    f"member {position} differs from member 0 in layers, dtype or device"
                )
        self._members = members
        self._mean, self._each = SideBySide(members, mean=True), SideBySide(members, mean=False)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, position: Any) -> Any:
        return self._members[position]

    def __iter__(self) -> Iterator[Sequential]:
        return iter(self._members)

    def __repr__(self) -> str:
        return f"Ensemble of {len(self)}, each {self[0]!r}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Ensemble, (self._members,)

    @property
    def device(self) -> str:
        return self._members[0].device

    def to(self, device: str) -> Ensemble:
        for member in self:
            member.to(device)
        return self

    def copy(self) -> Ensemble:
        return copy.deepcopy(self)

    def __call__(self, x: Any) -> Array:
        """The mean of the members' outputs."""
        return self._mean(x)

    def outputs(self, x: Any) -> Array:
        """Each member's output, along a new first axis."""
        joined = self._each(x)
        xp = dispatch.place_of(joined).xp
        return xp.moveaxis(
            xp.reshape(joined, (*joined.shape[:-1], len(self), self[0].n_out)), -2, 0
        )

    def spread(self, x: Any) -> Array:
        """The standard deviation of the members' outputs."""
        outputs = self.outputs(x)
        return dispatch.place_of(outputs).xp.std(outputs, axis=0)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        *,
        threads: int | None = None,
        progress: bool | None = None,
        **options: Any,
    ) -> list[History]:
        """`fit` on every member. Each ends with the weights that it would reach alone.

        `optimizer`, `rows`, `validation`, `callback` and `stop` may be lists with an item for each
        member, and `rows="bootstrap"` draws each member's rows with replacement. In place of `x`,
        `batches` may list an iterable for each.
        """
        if isinstance(x, Iterator):
            raise ValueError("an iterator gives its batches once: pass a list or an array")
        if y is not None:
            x, y = real_array(x, "x"), real_array(y, "y")  # once, not in each member
        threads = thread_count() if threads is None else whole_number("threads", threads)
        workers = min(threads, len(self)) if self.device == "cpu" else 1
        own_options = [self._options_of(position, options, x) for position in range(len(self))]
        bar, ended = ProgressBar(progress, len(self), unit="member"), threading.Event()
        finished = History()

        def train(member: Sequential, own: dict[str, Any]) -> History:
            stop: Callable[[], bool] = own.pop("stop", None) or bool
            source = own.pop("batches", x)
            return member.fit(
                source, y, **own, progress=False, stop=lambda: ended.is_set() or stop()
            )

        # A member to a core: its weights stay in that core's cache, and no step waits for another.
        with threads_limited(threads if workers == 1 else 1), ThreadPoolExecutor(workers) as pool:
            try:
                runs = [pool.submit(train, *pair) for pair in zip(self, own_options, strict=True)]
                for run in as_completed(runs):
                    finished.loss += run.result().loss[-1:] or [np.nan]
                    bar.update(finished)
            finally:
                ended.set()
                pool.shutdown(cancel_futures=True)
                bar.close()
        return [run.result() for run in runs]

    def _options_of(self, position: int, options: dict[str, Any], x: Any) -> dict[str, Any]:
        own = dict(options)
        for name in _PER_MEMBER:
            if isinstance(items := options.get(name), list):
                if len(items) != len(self):
                    raise ValueError(f"{name} lists {len(items)} items for {len(self)} members")
                own[name] = items[position]
        if isinstance(own.get("rows"), str):
            choose("way to draw rows", own["rows"], {"bootstrap": None})
            rng = generator(self._members[position]._model.clock.seed, "bootstrap")
            own["rows"] = rng.integers(len(x), size=len(x))
        if own.get("checkpoint") is not None:
            path = Path(own["checkpoint"])
            own["checkpoint"] = path.with_stem(f"{path.stem}.{position}")
        return own

    def save(self, path: PathLike, training_state: bool = True) -> None:
        """Write every member to one file, atomically."""
        container.write(path, self._contents(training_state))

    def _contents(self, training_state: bool) -> Contents:
        whole = Contents({"model": {"kind": "Ensemble"}, "members": []}, {})
        for position, member in enumerate(self):
            own = member._contents(training_state)
            whole.header["members"].append(own.header)
            whole.tensors |= {f"{position}|{name}": array for name, array in own.tensors.items()}
        return whole


def member_contents(whole: Contents) -> list[Contents]:
    """A saved ensemble as the files that its members would have saved."""
    members = [Contents(header, {}) for header in whole.header["members"]]
    for name, array in whole.tensors.items():
        position, _, own = name.partition("|")
        members[int(position)].tensors[own] = array
    return members


def _form(network: Sequential) -> tuple[object, ...]:
    # Equal computations are the same node.
    return network._architecture().forward["y"], network._store.shapes, network.device
