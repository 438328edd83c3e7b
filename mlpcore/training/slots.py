"""Giving a store the optimizer state that a step needs."""

from collections.abc import Mapping

import numpy as np

from mlpcore.backends.dispatch import Array
from mlpcore.store import TRAINED, Store, slot_key


def provide(store: Store, kind: str, slots: Mapping[str, Mapping[str, bool]]) -> bool:
    """Keep the state that this kind of optimizer left for each key, and start what is missing.

    Says whether it took over from another kind.
    """
    added: dict[str, Array] = {}
    dropped: set[str] = set()
    took_over = False
    for key, needed in slots.items():
        if store.optimizers.get(key, kind) != kind:
            dropped |= store.slots_of(key)
            took_over = True
        if TRAINED not in needed:
            dropped |= store.averaging_of(key)
        for slot, is_whole in needed.items():
            name = slot_key(key, slot)
            if name not in store.home.arrays or name in dropped:
                added[name] = _first_value(store, key, slot, is_whole)
            else:
                _check_shape(store, key, name, is_whole)
    if added or dropped:
        store.replace(added, dropped)
    store.optimizers |= dict.fromkeys(slots, kind)
    return took_over


def _check_shape(store: Store, key: str, name: str, is_whole: bool) -> None:
    """Loading cannot tell which of the two shapes a slot needs: only its optimizer can."""
    found, wanted = store.home.arrays[name].shape, _shape(store, key, is_whole)
    if found != wanted:
        raise ValueError(
            f"the optimizer state {name!r} has shape {found}, not {wanted}: "
            "the file that it came from is damaged"
        )


def _shape(store: Store, key: str, is_whole: bool) -> tuple[int, ...]:
    return tuple(store.home.arrays[key].shape) if is_whole else (1, 1)


def _first_value(store: Store, key: str, slot: str, is_whole: bool) -> Array:
    if slot == TRAINED:
        return store.home.arrays[key]
    return np.broadcast_to(np.zeros((), store.dtypes[key]), _shape(store, key, is_whole))
