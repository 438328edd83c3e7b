"""Many networks of one shape, trained and run together."""

from __future__ import annotations

import copy
import inspect
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from typing import Any, cast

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
from mlpcore.training import recording
from mlpcore.training.company import Company
from mlpcore.training.history import History
from mlpcore.training.progress import ProgressBar
from mlpcore.training.ranks import ALONE
from mlpcore.training.runs import Running, alone, together
from mlpcore.training.trainer import DivergenceError

# Options of `fit` that may be a list with an item for each member.
_PER_MEMBER = ("batches", "optimizer", "rows", "validation", "callback", "stop")
_Outcome = History | DivergenceError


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
        found = self._members[position]
        return Ensemble(found) if isinstance(found, list) else found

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
        if recording.active():
            return sum(member(x) for member in self) / len(self)
        return self._mean(x)

    def outputs(self, x: Any) -> Array:
        """Each member's output, along a new first axis."""
        joined = self._each(x)
        xp = dispatch.place_of(joined).xp
        with dispatch.beside(joined):
            apart = xp.reshape(joined, (*joined.shape[:-1], len(self), self[0].n_out))
            return xp.moveaxis(apart, -2, 0)

    def spread(self, x: Any) -> Array:
        """The standard deviation of the members' outputs."""
        outputs = self.outputs(x)
        with dispatch.beside(outputs):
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
        if options.get("comm") is not None:
            raise TypeError("an ensemble trains in one process: give comm= to each member's fit")
        if (x is None) == (options.get("batches") is None):
            raise TypeError("fit takes x, or batches= in place of x")
        if y is not None:
            x, y = real_array(x, "x"), real_array(y, "y")  # once, not in each member
        threads = thread_count() if threads is None else whole_number("threads", threads)
        own_options = [self._options_of(position, options, x) for position in range(len(self))]
        _forbid_shared_iterators([own["x"] for own in own_options])
        is_on_card = self.device != "cpu" or dispatch.card_of(x) is not None
        company, ended = Company(len(self) if is_on_card else 1), threading.Event()
        members = [
            _training(member, position, company, ended, own | {"y": y})
            for position, (member, own) in enumerate(zip(self, own_options, strict=True))
        ]
        finished, bar = History(), ProgressBar(progress, len(self), unit="member")

        def count(outcome: _Outcome) -> None:
            losses = outcome.loss if isinstance(outcome, History) else []
            finished.loss.append(losses[-1] if losses else math.nan)
            bar.update(finished)

        with closing(bar):
            if is_on_card:
                outcomes = together(members, count)
            else:
                outcomes = _one_to_a_core(members, count, threads, ended)
        for outcome in outcomes:
            if isinstance(outcome, DivergenceError):
                raise outcome
        return cast(list[History], outcomes)

    def _options_of(self, position: int, options: dict[str, Any], x: Any) -> dict[str, Any]:
        own = dict(options)
        for name in _PER_MEMBER:
            items = options.get(name)
            if isinstance(items, list) and not (name == "rows" and _are_positions(items)):
                if len(items) != len(self):
                    raise ValueError(f"{name} lists {len(items)} items for {len(self)} members")
                own[name] = items[position]
        batches = own.pop("batches", None)
        own["x"] = batches if x is None else x
        if own.get("checkpoint") is not None:
            path = Path(own["checkpoint"])
            own["checkpoint"] = path.with_stem(f"{path.stem}.{position}")
        if isinstance(own.get("rows"), str):
            choose("way to draw rows", own["rows"], {"bootstrap": None})
            own["rows"] = _bootstrap(self._members[position], x, own.get("checkpoint"))
        return own

    def save(self, path: PathLike, training_state: bool = True) -> None:
        """Write every member to one file, atomically."""
        container.write(path, self._contents(training_state))

    def to_onnx(self, path: PathLike, literal: bool = False) -> None:
        """Write the mean of the members' outputs as an ONNX file, atomically."""
        from mlpcore.export import networks

        networks.write(self, path, literal)

    def _contents(self, training_state: bool) -> Contents:
        whole = Contents({"model": {"kind": "Ensemble"}, "members": []}, {})
        for position, member in enumerate(self):
            own = member._contents(training_state)
            whole.header["members"].append(own.header)
            whole.tensors |= {f"{position}|{name}": array for name, array in own.tensors.items()}
        return whole


def _training(
    member: Sequential, position: int, company: Company, ended: threading.Event, own: dict[str, Any]
) -> Running[_Outcome]:
    """Divergence is an outcome, not an error: one wild learning rate spoils no other member."""
    if (stop := own.get("stop")) is None or callable(stop):  # `fit` refuses anything else
        own["stop"] = lambda: ended.is_set() or (stop is not None and stop())
    try:
        call = inspect.signature(member.fit).bind(**own, progress=False)
        call.apply_defaults()
        del call.arguments["comm"]
        return (yield from member._fitting(ALONE, company, **call.arguments))
    except Exception as error:
        error.add_note(f"This was member {position} of the ensemble.")
        if isinstance(error, DivergenceError):
            return error
        raise


def _one_to_a_core(
    members: Sequence[Running[_Outcome]],
    count: Callable[[_Outcome], None],
    threads: int,
    ended: threading.Event,
) -> list[_Outcome]:
    """A member's weights then stay in that core's cache, and no step waits for another."""
    workers = min(threads, len(members))
    with threads_limited(threads if workers == 1 else 1), ThreadPoolExecutor(workers) as pool:
        try:
            pending = set(futures := [pool.submit(alone, member) for member in members])
            while pending:
                # Not every system wakes a waiting thread for Ctrl-C.
                done, pending = wait(pending, timeout=0.1)
                for future in done:
                    count(future.result())
        finally:
            ended.set()
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


def _forbid_shared_iterators(sources: list[Any]) -> None:
    iterators = [id(source) for source in sources if isinstance(source, Iterator)]
    if len(set(iterators)) < len(iterators):
        raise ValueError(
            "an iterator gives its batches once: pass a list or an array, "
            "or batches= with an iterator for each member"
        )


def _are_positions(rows: list[Any]) -> bool:
    return all(isinstance(row, int | np.integer | np.bool_) for row in rows)


def _bootstrap(member: Sequential, x: Any, checkpoint: Path | None) -> Array:
    if not hasattr(x, "shape"):
        raise TypeError('rows="bootstrap" needs x as an array: give each member its positions')
    count, seed = math.prod(x.shape[:-1]), member._model.clock.seed
    if checkpoint is not None and checkpoint.exists():
        # A member with no chosen seed is about to take up that of its checkpoint.
        seed = container.read(checkpoint).header.get("training", {}).get("seed", seed)
    return generator(seed, "bootstrap").integers(count, size=count)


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
