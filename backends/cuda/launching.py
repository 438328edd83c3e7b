"""Launches with their arguments: queued one by one, or replayed as a CUDA graph."""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from mlpcore.backends.cuda import driver
from mlpcore.backends.cuda.plan import Launch
from mlpcore.backends.cuda.workspace import Workspace

# Kernels follow each other more closely inside one graph than from one graph to the next.
_KERNELS_IN_A_GRAPH = 128
_LEAST_REPLAYS = 8  # which repay capturing a longer graph


class Launches:
    """For one workspace, or for a team of them with the same plan and rows."""

    def __init__(self, launches: Sequence[Launch], spaces: Sequence[Workspace]) -> None:
        first = spaces[0]
        self._spaces = spaces  # kernels have only their addresses
        self._kernels = []
        self._graphs: dict[int, Any] = {}
        self._has_run = False
        if first.plan.for_team and launches:
            slots = [slot for launch in launches for slot in launch.buffers]
            table = np.stack([space.addresses[slots] for space in spaces], axis=1)
            self._table = cupy.asarray(table)
        row, starts_early = 0, driver.card_at(first.card).overlaps_launches
        for launch in launches:
            if first.plan.for_team:
                pointers = [np.array([self._table.data.ptr + 8 * len(spaces) * row], np.uint64)]
                row += len(launch.buffers)
            else:
                pointers = [first.addresses[slot : slot + 1] for slot in launch.buffers]
            counts = [np.array([count.of(first.rows)], np.int32) for count in launch.counts]
            grid = launch.blocks(first.rows), len(spaces)
            kernel = driver.Kernel(launch.binary, first.card, grid, pointers + counts, starts_early)
            self._kernels.append(kernel)

    def queue(self, stream: int) -> None:
        for kernel in self._kernels:
            kernel.launch(stream)

    def replay(self, stream: int, times: int = 1) -> None:
        """On the current stream. Addresses must not change. Many run once, so capturing waits."""
        if not self._has_run:
            self._has_run, times = True, times - 1
            self.queue(stream)
        most = min(_KERNELS_IN_A_GRAPH // len(self._kernels), (times + 1) // _LEAST_REPLAYS)
        together = 1 << max(0, most.bit_length() - 1)
        whole, left = divmod(times, together)
        for size, count in ((together, whole), (1, left)):
            if count and size not in self._graphs:
                self._graphs[size] = driver.capture(self._kernels * size)
            for _ in range(count):
                self._graphs[size].launch()
