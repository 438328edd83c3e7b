"""A model's arrays: its weights and their optimizer state, on a device."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from mlpcore.backends import programs
from mlpcore.backends.dispatch import CPU, Array, Place, to_host
from mlpcore.backends.locks import ForkSafeLock

T = TypeVar("T")
Shortcut = Callable[[Any], Any]
HostArrays = dict[str, NDArray[Any]]
# With averaging, the weight that is trained is part of the state, and the model shows its average.
TRAINED, AVERAGED = "trained", "averaged"


def slot_key(key: str, slot: str) -> str:
    """The name of one array of a weight's optimizer state."""
    return f"{key}/{slot}"


def grouped(arrays: HostArrays, separator: str) -> dict[str, HostArrays]:
    """The arrays by what their names have before the last separator, and then by the rest."""
    groups: dict[str, HostArrays] = {}
    for whole, array in arrays.items():
        group, _, name = whole.rpartition(separator)
        groups.setdefault(group, {})[name] = array
    return groups


def weights_by_layer(arrays: Mapping[str, NDArray[Any]]) -> dict[str, HostArrays]:
    """For the prefix of each layer's keys, its weights by their own names."""
    weights = {key: array for key, array in arrays.items() if "/" not in key}
    return {f"{position}.": own for position, own in grouped(weights, ".").items()}


def _decline(x: object) -> None:
    return None


class Residence:
    """Named matrices at one place, with whatever has been bound to them."""

    def __init__(self, place: Place, arrays: dict[str, Array]) -> None:
        self.place, self.arrays = place, arrays
        self._bound: dict[Hashable, Any] = {}

    def bound(self, key: Hashable, make: Callable[[], T], valid_for: object = None) -> T:
        """What `make` gave before, unless that was for another `valid_for`."""
        if key not in self._bound or self._bound[key][1] is not valid_for:
            self._bound[key] = make(), valid_for
        found: T = self._bound[key][0]
        return found


def _placed(place: Place, values: Mapping[str, Array]) -> dict[str, Array]:
    matrices = {name: np.atleast_2d(to_host(value)) for name, value in values.items()}
    if place is not CPU:
        return {name: place.put(matrix.copy()) for name, matrix in matrices.items()}
    arrays = programs.allocate(CPU, [(len(m), m.shape[1], m.dtype.char) for m in matrices.values()])
    for array, matrix in zip(arrays, matrices.values(), strict=True):
        array[...] = matrix
    return dict(zip(matrices, arrays, strict=True))


class Store:
    """Hold `lock` to change the arrays, or to derive anything that is kept from them."""

    def __init__(self, weights: HostArrays, statistics: Iterable[str], place: Place) -> None:
        self.shapes = {key: value.shape for key, value in weights.items()}
        self.dtypes = {key: value.dtype.name for key, value in weights.items()}
        self.statistics = frozenset(statistics)
        self.optimizers: dict[str, str] = {}
        """For each weight that has optimizer state, the kind of optimizer."""
        self.lock = ForkSafeLock()
        self.version = 0
        self.home = Residence(place, _placed(place, weights))
        self._mirrors: dict[str, Residence] = {}
        self.shortcut: Shortcut = _decline
        """The forward pass for plain input. It gives None when the full path is needed."""
        self.refresh: Shortcut = _decline
        """What `shortcut` becomes when the weights change where they are."""

    def changed(self) -> None:
        """Under the lock it can come before the change, and then Ctrl-C leaves nothing stale."""
        self.version += 1
        self.shortcut = self.refresh
        self._mirrors = {}

    def _settle(self, place: Place, arrays: dict[str, Array]) -> None:
        self.refresh = _decline
        self.changed()
        self.home = Residence(place, arrays)

    def at(self, place: Place) -> Residence:
        """The weights at `place`, to read. The optimizer's state stays at home."""
        with self.lock:
            if place.key == self.home.place.key:
                return self.home
            if place.key not in self._mirrors:
                weights = {key: self.home.arrays[key] for key in self.shapes}
                self._mirrors[place.key] = Residence(place, _placed(place, weights))
            return self._mirrors[place.key]

    def move(self, place: Place) -> None:
        with self.lock:
            same = place.key == self.home.place.key
            self._settle(place, self.home.arrays if same else _placed(place, self.home.arrays))

    def replace(self, values: Mapping[str, Array], dropped: Iterable[str] = ()) -> None:
        """New arrays take these names, so a call in another thread ends on the old ones."""
        with self.lock:
            place, gone = self.home.place, set(dropped)
            kept = {name: array for name, array in self.home.arrays.items() if name not in gone}
            self._settle(place, kept | _placed(place, values))

    def slots_of(self, key: str) -> set[str]:
        return {name for name in self.home.arrays if name.startswith(slot_key(key, ""))}

    def averaging_of(self, key: str) -> set[str]:
        """The state to drop when a weight is set from outside, so that training goes on from it."""
        return {slot_key(key, slot) for slot in (TRAINED, AVERAGED)} & self.home.arrays.keys()

    def weights(self) -> HostArrays:
        """Copies on the host, in their own shapes."""
        with self.lock:
            return {key: self._copy(key).reshape(shape) for key, shape in self.shapes.items()}

    def optimizer_state(self) -> HostArrays:
        with self.lock:
            return {name: self._copy(name) for name in self.home.arrays if name not in self.shapes}

    def restore(self, arrays: HostArrays, optimizers: Mapping[str, str]) -> None:
        """Take these weights and this optimizer state in place of all that is held."""
        with self.lock:
            self.replace(arrays, dropped=self.home.arrays)
            self.optimizers = dict(optimizers)

    def _copy(self, name: str) -> NDArray[Any]:
        return np.array(to_host(self.home.arrays[name]), order="C")

    def __getstate__(self) -> tuple[object, ...]:
        with self.lock:
            return self.weights(), self.optimizer_state(), self.statistics, dict(self.optimizers)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        weights, optimizer_state, statistics, optimizers = state
        Store.__init__(self, weights, statistics, CPU)
        self.replace(optimizer_state)
        self.optimizers = optimizers
