"""A compiled training step, and the memory that it runs on."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from mlpcore import schedules
from mlpcore.backends import programs
from mlpcore.backends.dispatch import CPU, Array, Place, to_host
from mlpcore.backends.graph.nodes import Rows
from mlpcore.backends.locks import ForkSafeLock
from mlpcore.optimizers import Optimizer
from mlpcore.randomness import step_key
from mlpcore.store import Store
from mlpcore.training.clock import Clock
from mlpcore.training.ranks import Ranks
from mlpcore.training.recording import LOSS, STEP_KEY, WEIGHT, Task
from mlpcore.training.runs import Run, Running
from mlpcore.training.slots import provide
from mlpcore.training.update import DIVERGED, build_update, order_name
from mlpcore.training.work import CALL_WORK, Work

_RATE = "setting/lr"
_MOST_STEPS = 1024
_CARD_SPEED = 64  # roughly, as a multiple of the CPU's


class DivergenceError(FloatingPointError):
    """Training met a loss or an update that is not finite. The weights are still finite.

    `step` counts all of the model's training, and `epoch` the call of `fit`, both from 1.
    `went_back` says that early stopping restored the best weights.
    """

    def __init__(self, step: int, epoch: int | None = None, went_back: bool = False) -> None:
        super().__init__(step, epoch, went_back)
        self.step, self.epoch, self.went_back = step, epoch, went_back

    def __str__(self) -> str:
        epoch = "" if self.epoch is None else f" in epoch {self.epoch},"
        weights = (
            "The weights are back at those of the best epoch."
            if self.went_back
            else "The weights keep their last finite values, which may be too large to go on from."
        )
        return (
            f"training diverged{epoch} at step {self.step}: the loss or an update is not finite. "
            f"{weights} Lower the learning rate, "
            "scale the inputs and targets, or give the optimizer clip="
        )


def arrays_at(stores: Mapping[str, Store], place: Place) -> dict[str, Array]:
    return {
        prefix + name: array
        for prefix, store in stores.items()
        for name, array in store.at(place).arrays.items()
    }


class Trainer:
    """The step for one task, kind of optimizer and place. It holds no arrays."""

    def __init__(
        self,
        task: Task,
        optimizer: Optimizer,
        place: Place,
        compiled: programs.Compiled,
        ranks: Ranks,
    ) -> None:
        self.update, self.place = build_update(task, optimizer), place
        self.kind = type(optimizer).__name__
        graph, in_place = self.update.graph, self.update.in_place
        self.inputs, self.work = graph.inputs(), Work(graph)
        state = task.weight_keys() | in_place
        self.program, self._ranks = ranks.build(graph, place, compiled, state, in_place), ranks

    def prepare(self, stores: Mapping[str, Store], clock: Clock) -> list[Store]:
        """Bring the stores that the step changes to its place, with the state that it needs."""
        changed, slots = [], self.update.slots
        for prefix, store in stores.items():
            if all(prefix + key not in self.update.in_place for key in store.shapes):
                continue
            changed.append(store)
            if store.home.place.key != self.place.key:
                store.move(self.place)
            own = {key: slots[prefix + key] for key in store.shapes if prefix + key in slots}
            if provide(store, self.kind, own):
                clock.schedules.clear()
        return changed

    def steps_in_a_call(self, batch: Mapping[Rows, int]) -> int:
        """Few enough for Ctrl-C to be heard soon."""
        if isinstance(self.program, programs.Interpreted):
            return 1  # it is heard at once, and the clock must know how many were taken
        if self._ranks.size > 1:
            return 1  # each rank's share of the rows changes from batch to batch
        work = CALL_WORK * (_CARD_SPEED if self.place.is_card else 1)
        return min(_MOST_STEPS, work // self.work.time(batch))

    def buffers(self, batch: Mapping[Rows, int], capacity: int) -> dict[str, Array]:
        """The inputs and results that have an item for each step, and the flag of divergence."""

        def sequence(height: int, dtype: str) -> Array:
            return self.place.zeros((capacity, height, 1), dtype)

        arrays = {order_name(axis): sequence(max(1, n), "int64") for axis, n in batch.items()}
        for name in (LOSS, WEIGHT, _RATE, STEP_KEY.attr):
            if node := self.update.graph.get(name) or self.inputs.get(name):
                arrays[name] = sequence(1, node.dtype)
        (arrays[DIVERGED],) = programs.allocate(self.place, [(1, 1, "bool")])
        return arrays


class Steps:
    """A trainer bound to its model and tables, for up to `capacity` batches of one size a run."""

    def __init__(
        self,
        trainer: Trainer,
        stores: Mapping[str, Store],
        clock: Clock,
        tables: Mapping[str, Array],
        batch: Mapping[Rows, int],
        capacity: int,
    ) -> None:
        self.place, inputs = trainer.place, trainer.inputs
        self._changed = trainer.prepare(stores, clock)
        self._locks = [store.lock for store in sorted(stores.values(), key=id)]
        self._homes = [(store, store.at(self.place)) for store in stores.values()]
        arrays = arrays_at(stores, self.place) | dict(tables) | trainer.buffers(batch, capacity)
        for name, node in inputs.items():
            if name not in arrays:  # a number, which `write` fills
                arrays[name] = self.place.zeros(cast(tuple[int, int], node.shape), node.dtype)
        rows = dict(batch)
        for name, table in tables.items():
            if name in inputs and isinstance(axis := inputs[name].rows, Rows):
                rows[axis] = table.shape[0]
        self._frame = trainer.program.bind(arrays, rows)
        self.arrays = self._frame.arrays
        self._optimizer: Optimizer | None = None

    def is_current(self) -> bool:
        """Whether the model still keeps its weights in the arrays that were bound."""
        for store, home in self._homes:
            if store.home is not home and store.at(self.place) is not home:
                return False
        return True

    def write(self, name: str, values: Any) -> None:
        """Fill an input: a number for all of it, or the first items of a sequence."""
        if (array := self.arrays.get(name)) is None:
            return
        if getattr(values, "ndim", 0):
            self.place.fill(array, values)
        elif self.place is CPU:
            array[...] = values
        else:
            self.place.fill(array, np.full(array.shape, values))

    def read(self, name: str, steps: int) -> Any:
        return to_host(self.arrays[name])[:steps, 0, 0]

    def running(self, steps: int, optimizer: Optimizer, clock: Clock) -> Running[Any]:
        """Take the steps, and give their losses."""
        if optimizer is not self._optimizer:
            for name, value in optimizer.settings.items():
                self.write(f"setting/{name}", float(value))
            self._optimizer = optimizer
        schedule = None
        if callable(optimizer.lr):
            schedule = schedules.identity(optimizer.lr)
            first = clock.schedules.get(schedule, 0)
            self.write(_RATE, schedules.rates(optimizer.lr, first, steps))
        if STEP_KEY.attr in self.arrays:
            counts = np.arange(clock.step, clock.step + steps, dtype=np.uint64)
            self.write(STEP_KEY.attr, step_key(clock.seed, counts))

        def count(taken: int = steps) -> None:
            clock.step += taken
            if schedule is not None:
                clock.schedules[schedule] = clock.schedules.get(schedule, 0) + taken
            for store in self._changed:
                store.changed()

        # Each is one call that loops in C, where Ctrl-C cannot come between two locks.
        held: list[ForkSafeLock] = []
        releasing = map(ForkSafeLock.release, held)
        try:
            held.extend(filter(ForkSafeLock.acquire, self._locks))
            yield Run(
                self._frame, steps, count, schedule is not None or STEP_KEY.attr in self.arrays
            )
            losses = self.read(LOSS, steps)
            if math.isnan(losses[-1]):
                count(int(np.isnan(losses).argmax()) - steps)  # those changed nothing
                self.write(DIVERGED, False)
                raise DivergenceError(clock.step + 1)
        finally:
            list(releasing)
        return losses
