"""Graphs as generated kernels, and frames: a program together with its memory on the card."""

import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import cupy

from mlpcore.backends.cuda import driver, scale
from mlpcore.backends.cuda.launching import Launches
from mlpcore.backends.cuda.plan import ALIGNMENT, Plan
from mlpcore.backends.cuda.planner import make_plan
from mlpcore.backends.cuda.workspace import Workspace
from mlpcore.backends.dispatch import Array, Place
from mlpcore.backends.graph.nodes import Graph, Rows
from mlpcore.backends.interrupts import interrupt_held
from mlpcore.backends.locks import cached_property
from mlpcore.backends.sequences import check_steps


class Program:
    """It compiles when it is bound, once for each range of row counts."""

    def __init__(
        self,
        graph: Graph,
        place: Place,
        precision: str,
        in_place: frozenset[str] = frozenset(),
        members: int = 1,
    ) -> None:
        self.graph, self.place, self.precision, self.in_place = graph, place, precision, in_place
        self.members = scale.typical_members(members)
        self._names = {*graph, *graph.inputs()}
        self._axes = _walked_axes(graph)
        self._plans: dict[Any, Plan] = {}

    def plan(
        self,
        rows: Mapping[Rows, int],
        sequences: frozenset[str] = frozenset(),
        standing: frozenset[str] = frozenset(),
    ) -> Plan:
        # An epoch's last few rows do not repay kernels of their own.
        least = scale.SHORT if self.in_place else 1
        lengths = frozenset((a, max(least, scale.typical_rows(rows[a]))) for a in self._axes)
        sequences &= self._names
        key = lengths, sequences, standing
        if key not in self._plans:
            card, size = driver.card_at(self.place.device.id), scale.Scale(lengths, self.members)
            self._plans[key] = make_plan(
                self.graph, card, size, self.precision, self.in_place, sequences, standing
            )
        return self._plans[key]

    def bind(self, arrays: Mapping[str, Array], rows: Mapping[Rows, int]) -> "Frame":
        return Frame(self, arrays, rows)


def _walked_axes(graph: Graph) -> set[Rows]:
    """All but those of tables that rows are only picked from, whose length changes no kernel."""
    work = [n for n in graph.nodes() if n.op != "input"]
    walked = [arg for n in work for arg in n.args[n.op == "gather" :]]
    return {n.rows for n in (*work, *walked, *graph.values()) if isinstance(n.rows, Rows)}


class Frame:
    """A program bound to its arrays. `run` queues work on the current stream, and does not wait.

    Outputs that are not given are allocated. A frame serves one thread at a time.
    """

    def __init__(
        self, program: Program, arrays: Mapping[str, Array], rows: Mapping[Rows, int]
    ) -> None:
        self.program, self.arrays = program, dict(arrays)
        sequences = frozenset(name for name, array in arrays.items() if array.ndim == 3)
        plan = program.plan(rows, sequences)
        with program.place.current():
            self.workspace = space = Workspace(plan, rows, program.place.device.id)
            for name, slot in space.slots.items():
                written = name in program.graph
                if written and name not in arrays and name not in program.in_place:
                    self.arrays[name] = space.allocate(plan.buffers[slot])
                self.arrays[name] = space.point(name, self.arrays[name], written)
        self._held = list(self.arrays.values())  # kernels have only their addresses
        lengths = (len(arrays[name]) for name in sequences if name in space.slots)
        self.most_steps = min(lengths, default=math.inf)
        self.team_key: Hashable = (id(plan), frozenset(rows.items())) if plan.for_team else object()

    @cached_property
    def _alone(self) -> "Team":
        return Team([self])

    def run(self, steps: int = 1) -> None:
        self._alone.run(steps)


class Team:
    """Frames of one program and one size, which take each step in the same launches.

    It must not outlive them.
    """

    def __init__(self, frames: Sequence[Frame]) -> None:
        self._program, spaces = frames[0].program, [frame.workspace for frame in frames]
        plan = spaces[0].plan
        if any(frame.team_key != frames[0].team_key for frame in frames):
            raise ValueError("a team needs frames of one size, from a program built for members")
        self._most_steps = min(frame.most_steps for frame in frames)
        with self._program.place.current():
            self._steps = cupy.empty((len(spaces), ALIGNMENT), "uint8")
            for member, space in enumerate(spaces):
                if space.step_slot is not None:
                    space.addresses[space.step_slot] = self._steps.data.ptr + member * ALIGNMENT
            self._setup: Launches | None = Launches(plan.setup, spaces)
            self._launches = Launches(plan.launches, spaces)

    def run(self, steps: int = 1) -> None:
        check_steps(steps, self._most_steps)
        whole = interrupt_held() if self._program.in_place else nullcontext()
        with self._program.place.current(), whole:
            stream = cupy.cuda.get_current_stream().ptr
            if self._setup is not None:
                self._setup.queue(stream)
                self._setup = None
            if self._most_steps < math.inf:
                self._steps.data.memset_async(0, self._steps.nbytes)
            if steps:
                self._launches.replay(stream, steps)
