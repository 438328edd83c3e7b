"""What is timed: networks, their batch sizes, and the arithmetic that they need."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

MODES = ("inference", "training", "steps")
NORMS = ("batch", "layer", "rms")
GPU_ROWS = 2**18


@dataclass(frozen=True)
class Workload:
    """A network with the rows of an inference call and of a training batch (None: no training)."""

    name: str
    widths: Sequence[int]
    activation: str
    norm: str | None
    rows: int
    batch_size: int | None
    dtype: str = "float32"
    learns: bool = True  # False where gradients may vanish, or the learning rate be too high.


STANDARD = {
    workload.name: workload
    for workload in (
        Workload("policy", (64, 256, 256, 8), "tanh", None, 1, None),
        Workload("default", (20, 100, 2), "relu", None, 16, 200),
        Workload("field", (32, 64, 64, 64, 64, 4), "relu", None, 65_536, 256),
        Workload("tabular", (100, 256, 256, 256, 10), "relu", "batch", 4_096, 256),
        Workload("head", (384, 512, 512, 5), "gelu", "layer", 1_024, 128),
        Workload("wide", (784, 1024, 1024, 10), "relu", None, 1_024, 256),
    )
}


def matrix_sizes(widths: Sequence[int]) -> list[int]:
    """The number of weights in each layer's matrix."""
    return [n_in * n_out for n_in, n_out in pairwise(widths)]


@dataclass(frozen=True)
class Case:
    """One row of the report: a workload in one mode, at `rows` per call or step."""

    workload: Workload
    mode: str
    rows: int
    steps: int = 1  # Per epoch.

    @property
    def label(self) -> str:
        return f"{self.workload.name} {self.mode}, {self.rows:,} row{'s' * (self.rows > 1)}"

    @property
    def operations(self) -> int:
        """The multiplications and additions in the matrix products of one call or step."""
        sizes = matrix_sizes(self.workload.widths)
        forward = 2 * sum(sizes)
        if self.mode == "inference":
            return forward * self.rows
        # Nothing needs the gradient of the first layer's input.
        step = (3 * forward - 2 * sizes[0]) * self.rows
        return step + forward if self.mode == "steps" else step

    @property
    def traffic(self) -> int:
        """The bytes that inference cannot avoid moving: input, output and weights."""
        widths = self.workload.widths
        return 4 * (self.rows * (widths[0] + widths[-1]) + sum(matrix_sizes(widths)))


def plan(
    workloads: Sequence[Workload], modes: Iterable[str], epoch_operations: float, gpu: bool
) -> list[Case]:
    """List the cases to time. An epoch gets about `epoch_operations` of arithmetic."""
    cases = []
    for mode in modes:
        for workload in workloads:
            rows = workload.rows if mode == "inference" else workload.batch_size
            if rows is None:
                continue
            cases.append(Case(workload, mode, rows))
            if gpu and mode != "steps" and rows != GPU_ROWS:
                cases.append(Case(workload, mode, GPU_ROWS))
    return [replace(case, steps=_epoch_steps(case, epoch_operations)) for case in cases]


def _epoch_steps(case: Case, epoch_operations: float) -> int:
    if case.mode == "inference":
        return 1
    # A loop of single steps has no per-epoch cost to spread, so a short one is fair.
    most = 256 if case.mode == "training" else 16
    steps = min(most, max(16, round(epoch_operations / case.operations)))
    fit_in_memory = 2**27 // (case.rows * case.workload.widths[0])
    return max(2, min(steps, fit_in_memory))
