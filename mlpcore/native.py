"""A network's forward pass as machine code, with its packed weights."""

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from mlpcore.architecture import ROWS, Architecture
from mlpcore.backends.cpu import bfloat16, few_rows, host, results
from mlpcore.backends.cpu.program import Program
from mlpcore.backends.dispatch import Array
from mlpcore.backends.locks import cached_property
from mlpcore.store import Shortcut, Store


class _Programs:
    """Each is compiled when it is first needed, and serves any weights."""

    def __init__(self, architecture: Architecture, precision: str, target: host.Target) -> None:
        self.graph = bfloat16.at_precision(architecture.forward, precision, target)
        self.has_few_rows = few_rows.is_worthwhile(self.graph, target)
        self._weights = frozenset(self.graph.inputs()) - {"x"}

    @cached_property
    def usual(self) -> Program:
        return Program(self.graph, self._weights)

    @cached_property
    def for_few_rows(self) -> Program:
        return Program(self.graph, self._weights, for_few_rows=True)


_programs = weakref.WeakKeyDictionary[Architecture, dict[tuple[str, host.Target], _Programs]]()


class _Pass:
    def __init__(self, program: Program, arrays: Mapping[str, Array], most_rows: int) -> None:
        self._frame = program.bind(arrays, {ROWS: len(arrays["x"])})
        self.most_rows = self._frame.rows_in_a_second()
        self.call = self._frame.row_function("x", "y", self.most_rows)
        self.shortcut = self._frame.row_function("x", "y", most_rows)
        self._has_working = bool(program.interface.working)
        self.version = -1

    def fill(self, result: Array, x: Array) -> None:
        if self._has_working:  # which only `call` has for each thread
            result[...] = self.call(x)
        else:
            self._frame.run_on({"x": x, "y": result}, len(x))

    def catch_up(self, version: int) -> None:
        if self.version != version:
            self._frame.run_setup()
            self.version = version


class NativeForward:
    """Its shortcuts decline more than `most_rows`, and large results.

    Hold the store's lock to use its methods.
    """

    def __init__(
        self,
        architecture: Architecture,
        precision: str,
        weights: Mapping[str, Array],
        most_rows: int,
    ) -> None:
        known, key = _programs.setdefault(architecture, {}), (precision, host.target())
        if key not in known:
            known[key] = _Programs(architecture, *key)
        self._programs, self._weights = known[key], weights
        row_bytes = architecture.n_out * np.dtype(architecture.dtype).itemsize
        self._most_rows = min(most_rows, results.LEAST_BYTES // row_bytes)
        self._width, self._dtype = architecture.n_in, architecture.dtype
        self._passes: dict[bool, _Pass] = {}

    def ready(self, rows: int, version: int) -> _Pass:
        """The pass for this many rows, up to date with this version of the weights."""
        is_few = self._programs.has_few_rows and rows <= few_rows.MOST_ROWS
        if is_few not in self._passes:
            program = self._programs.for_few_rows if is_few else self._programs.usual
            sample = np.zeros((few_rows.MOST_ROWS if is_few else 1, self._width), self._dtype)
            self._passes[is_few] = _Pass(program, {**self._weights, "x": sample}, self._most_rows)
        self._passes[is_few].catch_up(version)
        return self._passes[is_few]

    def install(self, store: Store, is_home: bool) -> None:
        """Let later calls skip the full path, for the passes that are ready."""
        ready = {few: p.shortcut for few, p in self._passes.items() if p.version == store.version}
        if self._programs.has_few_rows:
            store.shortcut = _by_size(ready, few_rows.MOST_ROWS * self._width)
            return
        store.shortcut = ready[False]
        if is_home:
            store.refresh = _refresher(self._passes[False], store)


def _by_size(shortcuts: Mapping[bool, Shortcut], most_values: int) -> Shortcut:
    def shortcut(x: Any) -> Any:
        chosen = shortcuts.get(x.size <= most_values) if type(x) is np.ndarray else None
        return chosen(x) if chosen else None

    return shortcut


def _refresher(compiled: _Pass, owner: Store) -> Shortcut:
    held = weakref.ref(owner)  # a cycle would keep the weights until the next collection

    def refresh(x: Any) -> Any:
        store = held()
        assert store is not None
        with store.lock:
            if store.refresh is not reference():
                return None
            compiled.catch_up(store.version)
            store.shortcut = compiled.shortcut
        return compiled.shortcut(x)

    reference = weakref.ref(refresh)
    return refresh
