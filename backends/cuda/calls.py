"""A program that is called again and again, on other rows each time."""

from collections.abc import Callable, Mapping

import cupy

from mlpcore.backends.cuda.program import Program
from mlpcore.backends.cuda.workspace import Workspace
from mlpcore.backends.dispatch import Array
from mlpcore.backends.graph.nodes import Rows
from mlpcore.backends.locks import ForkSafeLock

Call = Callable[[Array], Array]
_MOST_KEPT, _MOST_KEPT_BYTES = 4, 64 << 20
# A replay costs a copy in, a launch and a copy out: that pays for small calls of more kernels.
_MOST_REPLAYED_VALUES, _FEWEST_REPLAYED_KERNELS = 1 << 16, 3


class RowFunction:
    """Maps a matrix to the program's one output. Its other inputs are `fixed`."""

    def __init__(
        self, program: Program, fixed: Mapping[str, Array], source: str, axis: Rows
    ) -> None:
        self.program, self.fixed, self.source, self.axis = program, dict(fixed), source, axis
        (self.result,) = program.graph
        self._kept: dict[tuple[int, int], Call] = {}
        self._lock = ForkSafeLock()

    def __call__(self, x: Array) -> Array:
        with self.program.place.current(), self._lock:
            # Only the order of one stream keeps two calls out of each other's buffers.
            key = len(x), cupy.cuda.get_current_stream().ptr
            if (call := self._kept.get(key)) is None:
                call, space = self._prepared(x)
                if sum(array.nbytes for array in space.inner.values()) <= _MOST_KEPT_BYTES:
                    if len(self._kept) == _MOST_KEPT:
                        del self._kept[next(iter(self._kept))]
                    self._kept[key] = call
            return call(x)

    def _prepared(self, x: Array) -> tuple[Call, Workspace]:
        rows = {self.axis: len(x)}
        plan = self.program.plan(rows)
        if x.size <= _MOST_REPLAYED_VALUES and len(plan.launches) >= _FEWEST_REPLAYED_KERNELS:
            frame = self.program.bind(
                self.fixed | {self.source: cupy.empty(x.shape, x.dtype)}, rows
            )
            source, result = frame.arrays[self.source], frame.arrays[self.result]

            def replay(x: Array) -> Array:
                source[...] = x
                frame.run()
                return result.copy()

            return replay, frame.workspace
        space = Workspace(plan, rows, self.program.place.device.id)
        for name in space.slots.keys() & self.fixed.keys():
            self.fixed[name] = space.point(name, self.fixed[name])
        x_name, y_name = self.source, self.result

        def launch(x: Array) -> Array:
            if x_name in space.slots:
                x = space.point(x_name, x)
            y = space.point(y_name, space.allocate(plan.buffers[space.slots[y_name]]))
            space.launch()
            return y

        return launch, space
