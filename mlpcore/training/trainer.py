"""A compiled training step, and the memory that it runs on."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mlpcore import schedules
from mlpcore.backends import programs
from mlpcore.backends.dispatch import Array, Place, to_host
from mlpcore.backends.graph.nodes import Rows
from mlpcore.names import real_number
from mlpcore.optimizers import Optimizer
from mlpcore.randomness import step_key
from mlpcore.store import TRAINED, Residence, Store, slot_key
from mlpcore.training.clock import Clock
from mlpcore.training.recording import LOSS, STEP_KEY, WEIGHT, Task
from mlpcore.training.update import (
    DIVERGED,
    build_update,
    order_name,
)

_RATE = "setting/lr"


class DivergenceError(FloatingPointError):
    """Training met a loss or an update that is not finite. The weights are still finite."""


def arrays_at(stores: Mapping[str, Store], place: Place) -> dict[str, Array]:
    return {
        prefix + name: array
        for prefix, store in stores.items()
        for name, array in store.at(place).arrays.items()
    }


class Trainer:
    """The step for one task, kind of optimizer and place. It holds no arrays."""

    def __init__(self, task: Task, optimizer: Optimizer, place: Place, compiled: bool) -> None:
        self.update, self.place = build_update(task, optimizer), place
        self.kind = type(optimizer).__name__
        self.inputs = self.update.graph.inputs()
        state = {prefix + key for prefix, store in task.stores.items() for key in store.shapes}
        state |= self.update.in_place
        self.program = programs.build(
            self.update.graph, place, compiled, frozenset(state), self.update.in_place
        )

    def prepare(self, stores: Mapping[str, Store], clock: Clock) -> list[Store]:
        """Bring the stores that the step changes to its place, with the state that it needs."""
        changed = []
        for prefix, store in stores.items():
            if all(prefix + key not in self.update.in_place for key in store.shapes):
                continue
            changed.append(store)
            if store.home.place.key != self.place.key:
                store.move(self.place)
            added, dropped = {}, set[str]()
            for key in store.shapes:
                if (slots := self.update.slots.get(prefix + key)) is None:
                    continue
                if store.optimizers.setdefault(key, self.kind) != self.kind:
                    dropped |= store.slots_of(key)
                    store.optimizers[key] = self.kind
                    clock.schedules.clear()
                if TRAINED not in slots:
                    dropped |= store.averaging_of(key)
                weight = store.home.arrays[key]
                for slot, whole in slots.items():
                    name = slot_key(key, slot)
                    if name not in store.home.arrays or name in dropped:
                        shape = weight.shape if whole else (1, 1)
                        zeros = np.broadcast_to(np.zeros((), store.dtypes[key]), shape)
                        added[name] = weight if slot == TRAINED else zeros
            if added or dropped:
                store.replace(added, dropped)
        return changed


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
        self._homes: list[tuple[Store, Residence]] = [
            (s, s.at(self.place)) for s in stores.values()
        ]
        arrays = arrays_at(stores, self.place) | dict(tables)
        rows = dict(batch)
        for name, table in tables.items():
            if name in inputs and isinstance(axis := inputs[name].rows, Rows):
                rows[axis] = table.shape[0]

        def sequence(height: int, dtype: str) -> Array:
            return self.place.put(np.zeros((capacity, height, 1), dtype))

        results = trainer.update.graph
        arrays |= {order_name(axis): sequence(size, "int64") for axis, size in batch.items()}
        arrays |= {
            name: sequence(1, results[name].dtype) for name in (LOSS, WEIGHT) if name in results
        }
        arrays |= {
            name: sequence(1, inputs[name].dtype)
            for name in (_RATE, STEP_KEY.attr)
            if name in inputs
        }
        (arrays[DIVERGED],) = programs.allocate(self.place, [(1, 1, "bool")])
        for name, node in inputs.items():
            if name not in arrays:
                arrays[name] = self.place.put(np.zeros(node.shape, node.dtype))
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
        if isinstance(values, np.ndarray):
            values = values.reshape(-1, *array.shape[1:]).astype(self._dtype(name), copy=False)
            with self.place.current():
                array[: len(values), ...] = self.place.put(values)
        else:
            with self.place.current():
                array[...] = values

    def _dtype(self, name: str) -> str:
        return str(self.arrays[name].dtype).rpartition(".")[2]

    def read(self, name: str, steps: int) -> Any:
        return to_host(self.arrays[name][:steps, 0, 0])

    def run(self, steps: int, optimizer: Optimizer, clock: Clock) -> Any:
        """Take the steps, and give their losses."""
        if optimizer is not self._optimizer:
            for name, value in optimizer.settings.items():
                self.write(f"setting/{name}", float(value))
            self._optimizer = optimizer
        schedule = None
        if callable(optimizer.lr):
            schedule = schedules.identity(optimizer.lr)
            self.write(_RATE, _rates(optimizer.lr, clock.schedules.get(schedule, 0), steps))
        if STEP_KEY.attr in self.arrays:
            counts = np.arange(clock.step, clock.step + steps, dtype=np.uint64)
            self.write(STEP_KEY.attr, step_key(clock.seed, counts))
        done = steps
        for lock in self._locks:
            lock.__enter__()
        try:
            self._frame.run(steps)
            losses = self.read(LOSS, steps)
            if math.isnan(losses[-1]):
                done = int(np.isnan(losses).argmax())
                self.write(DIVERGED, False)
        finally:
            # Ctrl-C arrives after the native call, whose steps then count like any others.
            clock.step += done
            if schedule is not None:
                clock.schedules[schedule] = clock.schedules.get(schedule, 0) + done
            for store in self._changed:
                store.changed()
            for lock in self._locks:
                lock.__exit__()
        if done < steps:
            raise DivergenceError(
                f"training diverged at step {clock.step + 1}: the loss or an update is not finite. "
                "The weights keep their last finite values. Lower the learning rate, "
                "scale the inputs and targets, or give the optimizer clip="
            )
        return losses


def _rates(schedule: Callable[[int], float], first: int, steps: int) -> Array:
    rates = np.array([schedule(step) for step in range(first, first + steps)], np.float64)
    for step in np.flatnonzero(~(np.isfinite(rates) & (rates >= 0)))[:1]:
        real_number(f"the schedule's rate at step {first + step}", rates[step])
    return rates
