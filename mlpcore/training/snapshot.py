"""A model's weights and training state, on the host: to return to, or to write to a file."""

from __future__ import annotations

import copy
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from mlpcore.names import whole_number
from mlpcore.store import HostArrays
from mlpcore.training.clock import Clock
from mlpcore.training.model import Model


@dataclass
class Snapshot:
    arrays: HostArrays
    """Weights by their keys, and optimizer state by "key/slot"."""
    optimizers: dict[str, str]
    clock: Clock

    @classmethod
    def of(cls, model: Model, training_state: bool = True) -> Snapshot:
        clock = copy.deepcopy(model.clock) if training_state else Clock(model.clock.seed)
        taken = cls({}, {}, clock)
        for prefix, store in model.stores.items():
            with store.lock:
                held = store.weights() | (store.optimizer_state() if training_state else {})
                kinds = store.optimizers if training_state else {}
                taken.arrays |= {prefix + name: array for name, array in held.items()}
                taken.optimizers |= {prefix + key: kind for key, kind in kinds.items()}
        return taken

    def restore(self, model: Model) -> None:
        owners = {p + key: (p, store) for p, store in model.stores.items() for key in store.shapes}
        if missing := owners.keys() - self.arrays.keys():
            raise ValueError(f"the weights {sorted(missing)} are missing")
        shares: dict[str, HostArrays] = {prefix: {} for prefix in model.stores}
        for name, array in self.arrays.items():
            if (key := name.partition("/")[0]) not in owners:
                raise ValueError(f"{name!r} belongs to no weight")
            prefix, store = owners[key]
            own = key.removeprefix(prefix)
            shape, dtype = store.shapes[own], store.dtypes[own]
            allowed = [shape] if name == key else [(1, 1), (1, 1, *shape)[-2:]]
            if array.shape not in allowed or array.dtype != np.dtype(dtype):
                raise ValueError(
                    f"{name!r} is {array.dtype}{list(array.shape)}, not {dtype}{list(shape)}"
                )
            shares[prefix][name.removeprefix(prefix)] = array
        for prefix, store in model.stores.items():
            trained = [key for key in store.shapes if prefix + key in self.optimizers]
            store.restore(shares[prefix], {key: self.optimizers[prefix + key] for key in trained})
        model.clock = copy.deepcopy(self.clock)

    def counters(self) -> dict[str, Any]:
        """All but the arrays, as JSON."""
        return asdict(self.clock) | {"optimizers": self.optimizers}

    @classmethod
    def read(cls, arrays: HostArrays, counters: dict[str, Any]) -> Snapshot:
        seed, step, epoch = (
            whole_number(n, counters[n], 0, 2**64 - 1) for n in ("seed", "step", "epoch")
        )
        schedules = {
            name: whole_number("a step", n, 0) for name, n in counters["schedules"].items()
        }
        return cls(arrays, dict(counters["optimizers"]), Clock(seed, step, epoch, schedules))
