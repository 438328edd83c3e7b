"""The order of an epoch's rows. It is a formula, so that a card works it out for itself."""

from collections.abc import Hashable

import numpy as np

from mlpcore.backends import programs
from mlpcore.backends.cpu import host
from mlpcore.backends.dispatch import Array, Namespace, Place
from mlpcore.backends.graph import namespace
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, Rows
from mlpcore.backends.graph.recorded import Recorded, placeholder
from mlpcore.formulas.connections import scramble
from mlpcore.randomness import subkey
from mlpcore.training.data import Index
from mlpcore.training.runs import Run

_ROUNDS = 10
_AXIS = Rows("order")
_programs: dict[Hashable, programs.Program] = {}


def shuffled(xp: Namespace, position: Array, key: Array, sizes: dict[str, Array]) -> Array:
    """A random permutation of the uint32 positions below a length, given its `sizes_of`.

    Each round turns them a quarter or half of a circle, then mixes the bits of those below a
    power of two. Those turns mix well whatever share of them that is.
    """
    length, mask = sizes["length"], sizes["mask"]
    for number in range(_ROUNDS):
        bits = subkey(key, number)
        position = position + (length >> 1 if number % 2 else (length + 3) >> 2)
        position = xp.where(position < length, position, position - length)
        mixed = (position * (scramble(bits) | 1) + bits) & mask
        position = xp.where(position <= mask, mixed ^ (mixed >> sizes["shift"]), position)
    return position


def sizes_of(length: int) -> dict[str, int]:
    bits = length.bit_length() - 1
    return {"length": length, "mask": 2**bits - 1, "shift": max(1, bits // 2)}


def _graph(of_subset: bool) -> Graph:
    position = Recorded(prim.astype(prim.row_index(_AXIS), "uint32"))
    sizes = {name: placeholder(name, (1, 1), "uint32") for name in sizes_of(1)}
    rows = shuffled(namespace, position, placeholder("key", (1, 1), "uint32"), sizes)
    order = prim.astype(rows.node, "int64")
    if of_subset:
        order = prim.gather(prim.input_("subset", (Rows("subset"), 1), "int64"), order)
    return Graph(order=order)


class Shuffle:
    """Passes over `length` rows, or over those that a subset lists, each in an order of its own."""

    def __init__(
        self,
        length: int,
        passes: int,
        subset: Index | None,
        place: Place,
        compiled: programs.Compiled,
    ) -> None:
        key = place.key, compiled, subset is None, host.target()
        if key not in _programs:
            graph = _graph(of_subset=subset is not None)
            _programs[key] = programs.build(graph, place, compiled, frozenset())
        arrays = {name: place.zeros((1, 1), "uint32") for name in sizes_of(length)}
        for name, size in sizes_of(length).items():
            place.fill(arrays[name], np.array([size]))
        arrays["key"] = place.zeros((passes, 1, 1), "uint32")
        arrays["order"] = place.zeros((passes, length, 1), "int64")
        if subset is not None:
            arrays["subset"] = place.put(np.ascontiguousarray(subset)[:, None])
        self.rows = arrays["order"].reshape(-1)
        self._frame = _programs[key].bind(arrays, {_AXIS: length, Rows("subset"): length})
        self._place, self.passes = place, passes

    def anew(self, keys: Array) -> Run:
        """What fills `rows`, given a key for each pass."""
        self._place.fill(self._frame.arrays["key"], keys)
        return Run(self._frame, self.passes)
