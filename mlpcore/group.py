"""Several networks and free parameters that learn under one objective."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from mlpcore.backends.dispatch import CPU
from mlpcore.container import Contents
from mlpcore.inputs import converted, host_array
from mlpcore.names import choose
from mlpcore.network import Sequential
from mlpcore.placement import Placement
from mlpcore.store import Store
from mlpcore.trainable import Trainable
from mlpcore.training import recording
from mlpcore.training.clock import Clock
from mlpcore.training.model import Model


class Group(Trainable):
    """Each member is a network, which is trained in place, or a number, vector or matrix.

    Members are attributes. Keys are "name.0.weight" for a network and "name" for a parameter.
    """

    def __init__(self, **members: Any) -> None:
        for name in members:
            if not name.isidentifier() or name.startswith("_") or hasattr(Group, name):
                raise ValueError(f"{name!r} cannot name a member: choose another variable name")
        networks = {name: m for name, m in members.items() if isinstance(m, Sequential)}
        models = [network._model for network in networks.values()]
        if not members or len(set(map(id, models))) < len(models):
            raise ValueError("a Group needs at least one member, and each network only once")
        if len({(m.dtype, m.placement.home.name) for m in models}) > 1:
            raise ValueError("the networks of a Group must share one dtype and one device")
        dtype = models[0].dtype if models else "float64"
        placement = models[0].placement if models else Placement.of("auto", "full", "auto")
        free = {n: _parameter(n, m, dtype) for n, m in members.items() if n not in networks}
        stores = {f"{name}.": network._store for name, network in networks.items()}
        stores[""] = Store(free, (), placement.home)
        self._networks = networks
        vars(self).update(networks)
        self._model = Model(stores, dtype, placement, Clock(models[0].clock.seed if models else 0))
        self._chosen_seed = next((network._chosen_seed for network in networks.values()), None)

    def __getattr__(self, name: str) -> Any:
        """A parameter's value, which inside an objective is recorded."""
        if name.startswith("_"):
            raise AttributeError(name)
        store = self._model.stores[""]
        if name in store.shapes:
            if recording.active():
                return recording.weight(store, name)
            value = store.weights()[name]
            value.flags.writeable = False
            return value
        try:
            return choose("member", name, self._networks | dict.fromkeys(store.shapes))
        except ValueError as error:
            raise AttributeError(str(error)) from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._model.stores[""].shapes]

    def __copy__(self) -> Group:
        return self.copy()

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(
                f"members cannot be assigned: use load_state_dict({{{name!r}: ...}}, strict=False)"
            )
        super().__setattr__(name, value)

    def to(self, device: str) -> Group:
        for network in self._networks.values():
            network.to(device)
        return super().to(device)

    def _objective(self, loss: object, x: Any) -> NoReturn:
        raise TypeError("a Group trains on objective=, a function f(xp, model, data)")

    def _describe(self, contents: Contents, prefix: str = "") -> dict[str, Any]:
        return {
            "kind": "Group",
            "networks": {n: net._describe(contents, f"{n}.") for n, net in self._networks.items()},
            "parameters": list(self._model.stores[""].shapes),
        }

    def __repr__(self) -> str:
        members = [f"{name}: {network!r}" for name, network in self._networks.items()]
        members += [f"{name}: {value}" for name, value in self._model.stores[""].weights().items()]
        return "\n".join(["Group", *members]).replace("\n", "\n  ")


def _parameter(name: str, value: Any, dtype: str) -> np.ndarray[Any, Any]:
    if isinstance(value, Trainable) or callable(value):
        raise TypeError(f"member {name} must be a network or numbers, not {type(value).__name__}")
    array = converted(host_array(value, name), CPU, dtype, name)
    if array.ndim > 2 or not array.size or not np.isfinite(array).all():
        raise ValueError(f"member {name} must be a finite number, vector or matrix")
    return np.asarray(array)
