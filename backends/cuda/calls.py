"""A program that is called again and again, on other rows each time."""

from collections.abc import Mapping
from itertools import groupby

import cupy
import numpy as np

from mlpcore.backends.cuda.launching import Launches
from mlpcore.backends.cuda.plan import Launch
from mlpcore.backends.cuda.program import Program
from mlpcore.backends.cuda.workspace import Workspace
from mlpcore.backends.dispatch import Array
from mlpcore.backends.graph.nodes import Rows
from mlpcore.backends.locks import ForkSafeLock

_MOST_KEPT, _MOST_KEPT_BYTES = 16, 256 << 20
X, Y = "x", "y"


class RowFunction:
    """Maps a matrix "x" to the output "y". The other inputs are `fixed`."""

    def __init__(self, program: Program, fixed: Mapping[str, Array], axis: Rows) -> None:
        self.program, self.fixed, self.axis = program, dict(fixed), axis
        self._kept: dict[tuple[int, int], _Call] = {}
        self._lock = ForkSafeLock()

    def __call__(self, x: Array, version: int) -> Array:
        """`version` must change when what is in the fixed arrays does."""
        with self.program.place.current(), self._lock:
            # Only the order of one stream keeps two calls out of each other's buffers.
            stream = cupy.cuda.get_current_stream().ptr
            call = self._kept.get((len(x), stream)) or self._prepared(len(x), stream)
            return call(x, version, stream)

    def _prepared(self, length: int, stream: int) -> "_Call":
        rows = {self.axis: length}
        plan = self.program.plan(rows, standing=frozenset(self.fixed))
        space = Workspace(plan, rows, self.program.place.device.id)
        for name in space.slots.keys() & self.fixed.keys():
            self.fixed[name] = space.point(name, self.fixed[name])
        call, kept = _Call(space), self._kept
        if call.size <= _MOST_KEPT_BYTES:
            kept[length, stream] = call
            while len(kept) > _MOST_KEPT or sum(c.size for c in kept.values()) > _MOST_KEPT_BYTES:
                del kept[next(iter(kept))]
        return call


class _Call:
    """Kernels that touch neither input nor output keep their addresses, so they form a graph."""

    def __init__(self, space: Workspace) -> None:
        self.size = sum(array.nbytes for array in space.inner.values())
        self._space, self._version = space, -1
        output = space.plan.buffers[space.slots[Y]]
        self._output = space.shape_of(output), np.dtype(output.dtype)
        self._setup = Launches(space.plan.setup, [space])
        changing = {space.slots.get(X), space.slots[Y]}

        def is_inner(launch: Launch) -> bool:
            return changing.isdisjoint(launch.buffers)

        self._runs = []
        for inner, group in groupby(space.plan.launches, is_inner):
            run = Launches(launches := list(group), [space])
            self._runs.append(run.replay if inner and len(launches) > 1 else run.queue)

    def __call__(self, x: Array, version: int, stream: int) -> Array:
        space = self._space
        if X in space.slots:
            x = space.point(X, x)
        y = cupy.empty(*self._output)
        space.addresses[space.slots[Y]] = y.data.ptr
        if version != self._version:
            self._setup.queue(stream)
            self._version = version
        for run in self._runs:
            run(stream)
        return y
