"""Graphs as generated kernels, and frames: a program together with its memory on the card."""

import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mlpcore.backends.cuda import driver
from mlpcore.backends.cuda.parts import LONG
from mlpcore.backends.cuda.plan import Plan
from mlpcore.backends.cuda.planner import make_plan
from mlpcore.backends.cuda.workspace import Workspace
from mlpcore.backends.dispatch import Array, Place
from mlpcore.backends.graph.nodes import Graph, Rows


class Program:
    """It compiles when it is bound: once for batches below `LONG` rows, and once for the rest."""

    def __init__(
        self, graph: Graph, place: Place, precision: str, in_place: frozenset[str] = frozenset()
    ) -> None:
        self.graph, self.place, self.precision, self.in_place = graph, place, precision, in_place
        self._names = {*graph, *graph.inputs()}
        self._axes = _walked_axes(graph)
        self._plans: dict[tuple[frozenset[str], frozenset[Rows]], Plan] = {}

    def plan(self, rows: Mapping[Rows, int], sequences: frozenset[str] = frozenset()) -> Plan:
        key = sequences & self._names, frozenset(a for a in self._axes if rows[a] >= LONG)
        if key not in self._plans:
            card = driver.card_at(self.place)
            self._plans[key] = make_plan(self.graph, card, self.precision, self.in_place, *key)
        return self._plans[key]

    def bind(self, arrays: Mapping[str, Array], rows: Mapping[Rows, int]) -> "Frame":
        return Frame(self, arrays, rows)


def _walked_axes(graph: Graph) -> set[Rows]:
    """All but those of tables that rows are only picked from, whose length changes no kernel."""
    work = [n for n in graph.nodes() if n.op != "input"]
    walked = [arg for n in work for arg in n.args[n.op == "gather" :]]
    return {n.rows for n in (*work, *walked, *graph.values()) if isinstance(n.rows, Rows)}


@contextmanager
def _interrupt_held(needed: bool) -> Iterator[None]:
    """Ctrl-C waits, as it does for native code: it must not leave half of an update queued."""
    in_main = threading.current_thread() is threading.main_thread()
    if not (needed and in_main and callable(signal.getsignal(signal.SIGINT))):
        yield
        return
    heard = []
    usual = signal.signal(signal.SIGINT, lambda number, frame: heard.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if heard:
            signal.raise_signal(signal.SIGINT)


class Frame:
    """A program bound to its arrays. `run` queues work on the current stream, and does not wait.

    An array with a third, leading axis is a sequence: step i of `run` uses its item i. Outputs
    that are not given are allocated. A frame serves one thread at a time.
    """

    def __init__(
        self, program: Program, arrays: Mapping[str, Array], rows: Mapping[Rows, int]
    ) -> None:
        self.place, self.arrays = program.place, dict(arrays)
        sequences = frozenset(name for name, array in arrays.items() if array.ndim == 3)
        plan = program.plan(rows, sequences)
        with self.place.current():
            self.workspace = space = Workspace(plan, rows, self.place.device.id)
            for name, slot in space.slots.items():
                written = name in program.graph
                if written and name not in arrays and name not in program.in_place:
                    self.arrays[name] = space.allocate(plan.buffers[slot])
                self.arrays[name] = space.point(name, self.arrays[name], written)
        self._held = list(self.arrays.values())
        lengths = (len(arrays[name]) for name in sequences if name in space.slots)
        self._most_steps = min(lengths, default=None)
        self._changes_state, self._has_run = bool(program.in_place), False
        self._graph: Any = None

    def run(self, steps: int = 1) -> None:
        if self._most_steps is not None and steps > self._most_steps:
            raise ValueError(f"{steps} steps were asked for, with inputs for {self._most_steps}")
        with self.place.current(), _interrupt_held(self._changes_state):
            if self.workspace.step is not None:
                self.workspace.step.fill(0)
            for _ in range(steps):
                self._step()

    def _step(self) -> None:
        """Capturing waits for the second step, since many frames take only one."""
        if not self._has_run:
            self.workspace.launch()
            self._has_run = True
            return
        if self._graph is None:
            self._graph = driver.capture(self.workspace.launch)
        self._graph.launch()
