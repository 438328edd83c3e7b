"""Runs one graph in several processes, each with some of the rows, as if on the whole batch."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpcore.backends import programs
from mlpcore.backends.dispatch import CPU, Array, Place, to_host
from mlpcore.backends.graph.cutting import count_name, cut, first_name
from mlpcore.backends.graph.nodes import Axis, Graph, Node, Rows

# Each crossing starts at a multiple of this many values, so vectors do not straddle cache lines.
_ALIGNMENT = 16

Combine = Callable[[str, NDArray[Any]], None]
"""Replaces a vector by the "sum" or "max" of every process's."""


class Program:
    """As `programs.build`, with the inputs `count_name` and `first_name` of each row axis added."""

    def __init__(
        self,
        combine: Combine,
        graph: Graph,
        place: Place,
        compiled: programs.Compiled,
        state: frozenset[str],
        in_place: frozenset[str] = frozenset(),
    ) -> None:
        self.combine, self.place, self.pieces = combine, place, cut(graph)
        self.kept = {
            name: n
            for p in self.pieces[:-1]
            for name, n in p.graph.items()
            if name not in p.crossings
        }
        state = state.union(self.kept)
        self.names = [{*piece.graph, *piece.graph.inputs()} for piece in self.pieces]
        self.programs = [
            programs.build(p.graph, place, compiled, state & names, in_place.intersection(p.graph))
            for p, names in zip(self.pieces, self.names, strict=True)
        ]

    def bind(self, arrays: Mapping[str, Array], rows: Mapping[Rows, int]) -> "Frame":
        """Where an axis has 0 rows here, its arrays hold one row, which counts for nothing."""
        return Frame(self, arrays, rows)


class Frame:
    """It takes one step in each run, which every process must begin and see through."""

    def __init__(
        self, program: Program, arrays: Mapping[str, Array], rows: Mapping[Rows, int]
    ) -> None:
        self._combine, place = program.combine, program.place
        absent = {axis for axis, length in rows.items() if not length}
        rows = {axis: max(1, length) for axis, length in rows.items()}
        shared = {
            name: place.put(np.zeros((1, 1), np.int64))
            for axis in rows
            for name in (count_name(axis), first_name(axis))
        }
        shared |= arrays
        shapes = [
            (rows[n.rows] if isinstance(n.rows, Rows) else n.rows, n.width, n.dtype)
            for n in program.kept.values()
        ]
        shared |= zip(program.kept, programs.allocate(place, shapes), strict=True)
        self._turns: list[tuple[programs.Frame, list[_Message]]] = []
        turns = zip(program.pieces, program.programs, program.names, strict=True)
        for piece, built, names in turns:
            messages = _messages(piece.crossings, place, absent)
            for message in messages:
                shared |= message.arrays
            # The last frame has them all, for the caller to fill and read.
            is_last = built is program.programs[-1]
            own = shared if is_last else {name: shared[name] for name in names}
            self._turns.append((built.bind(own, rows), messages))
        self.arrays = self._turns[-1][0].arrays

    def run(self, steps: int = 1) -> None:
        assert steps == 1
        for frame, messages in self._turns:
            frame.run()
            for message in messages:
                message.exchange(self._combine)


def _messages(crossings: Mapping[str, Node], place: Place, absent: set[Rows]) -> list["_Message"]:
    kinds: dict[tuple[str, str], dict[str, Node]] = defaultdict(dict)
    for name, n in crossings.items():
        kinds["max" if n.op == "max" else "sum", n.dtype][name] = n
    return [_Message(op, dtype, alike, place, absent) for (op, dtype), alike in kinds.items()]


class _Message:
    """Crossings of one kind, side by side in a vector on the host. A CPU works on it directly."""

    def __init__(
        self, op: str, dtype: str, crossings: Mapping[str, Node], place: Place, absent: set[Rows]
    ) -> None:
        self._op, self._place = op, place
        sizes = [_size(n.rows, n.width) for n in crossings.values()]
        starts = np.cumsum([0, *(size + -size % _ALIGNMENT for size in sizes)])
        self._vector = programs.allocate(CPU, [(1, int(starts[-1]), dtype)])[0][0]
        self._views = {
            name: self._vector[start : start + size].reshape(-1, n.width)
            for (name, n), start, size in zip(crossings.items(), starts, sizes, strict=False)
        }
        self.arrays = {name: place.put(view) for name, view in self._views.items()}
        self._void = [self._views[k] for k, n in crossings.items() if n.args[0].rows in absent]
        self._neutral = 0 if op == "sum" else _lowest(np.dtype(dtype))

    def exchange(self, combine: Combine) -> None:
        elsewhere = {} if self._place is CPU else self.arrays
        for name, array in elsewhere.items():
            self._views[name][...] = to_host(array)
        for view in self._void:
            view[...] = self._neutral
        combine(self._op, self._vector)
        with self._place.current():
            for name, array in elsewhere.items():
                array[...] = self._place.put(self._views[name])


def _size(rows: Axis, width: int) -> int:
    assert isinstance(rows, int)
    return rows * width


def _lowest(dtype: np.dtype[Any]) -> float:
    return -np.inf if dtype.kind == "f" else 0 if dtype.kind == "b" else np.iinfo(dtype).min
