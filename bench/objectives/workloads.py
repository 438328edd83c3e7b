"""The objectives that are timed, and the arithmetic that they need."""

from mlpcore.bench.workloads import Case, Workload, matrix_sizes

MODE = "objectives"
EDGE_ROWS = 256
"""No more than a batch, so that every step takes the whole edge."""
STEPS = 32

# The widths are those of the solution, or of a critic.
WORKLOADS = (
    Workload("pinn", (2, 32, 32, 32, 1), "tanh", None, 1024, 1024),
    Workload("sac", (4, 64, 64, 1), "relu", None, 256, 256),
    Workload("sac_wide", (4, 256, 256, 1), "relu", None, 256, 256),
)


class ObjectiveCase(Case):
    @property
    def is_physics(self) -> bool:
        return self.workload.name == "pinn"

    @property
    def networks(self) -> dict[str, list[int]]:
        """The widths of each member."""
        widths = list(self.workload.widths)
        if self.is_physics:
            return {"u": widths}
        critics = dict.fromkeys(("q1", "q2", "target_q1", "target_q2"), widths)
        return {"actor": [widths[0] - 1, *widths[1:-1], 2], **critics}

    @property
    def operations(self) -> int:
        if self.is_physics:
            first, rest = _forward_operations(self.networks["u"])
            # The value and three derivatives each go forward, backward and into weight gradients.
            return self.rows * (2 * first + 12 * rest) + EDGE_ROWS * (2 * first + 3 * rest)
        # The actor runs once for the critics' goal, and is trained once.
        first, rest = _forward_operations(self.networks["actor"])
        actor = 3 * first + 4 * rest
        # A critic runs as a target, is trained, and passes a gradient back to the actor.
        first, rest = _forward_operations(self.networks["q1"])
        return self.rows * (actor + 2 * (5 * first + 6 * rest))


def _forward_operations(widths: list[int]) -> tuple[int, int]:
    """For one row, of the first layer and of the others."""
    first, *rest = matrix_sizes(widths)
    return 2 * first, 2 * sum(rest)


def plan() -> list[Case]:
    return [ObjectiveCase(each, MODE, each.rows, STEPS) for each in WORKLOADS]
