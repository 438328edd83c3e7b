"""Splits a graph into stages, which end only where rows are crossed."""

from collections.abc import Mapping, Sequence

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Node, Rows

LEAVES = prim.GIVEN | prim.IMPLICIT


def is_row_local(node: Node, position: int) -> bool:
    """Whether row i of `node` needs only row i of its argument at this position."""
    if node.op == "matmul":
        return position == 0 and node.attr != "tn"
    if node.op == "gather":
        return position == 1
    if node.op in ("transpose", "scatter_add", "combine", "tile_sum"):
        return False
    return node.args[position].rows == node.rows


def batch_free(nodes: Sequence[Node]) -> set[Node]:
    """The nodes that depend on no run-time row axis: work on weights and settings alone."""
    free: set[Node] = set()
    for node in nodes:
        if (
            not isinstance(node.rows, Rows)
            and node.op != "row_count"
            and free.issuperset(node.args)
        ):
            free.add(node)
    return free


def assign_stages(
    nodes: Sequence[Node], free: set[Node], weights_change: bool = True
) -> Mapping[Node, int]:
    """A stage for each operation. Batch-free ones go first, so as not to split a batch's work.

    Unless `weights_change` at each run, they all stay ahead of it, where they can be skipped.
    """
    stage: dict[Node, int] = {}
    work = [node for node in nodes if node.op not in LEAVES]

    def place(node: Node, earliest: int) -> None:
        waits = (
            stage[a] + (not is_row_local(node, i)) for i, a in enumerate(node.args) if a in stage
        )
        stage[node] = max([earliest, *waits])

    for node in work:
        if node in free:
            place(node, 0)
    first = max(stage.values(), default=-1) + 1
    for node in work:
        if node not in free:
            place(node, first + 1 if isinstance(node.rows, Rows) else first)

    # Work on weights waits until it is needed: so an update finds its gradient still in registers.
    deadline: dict[Node, int] = {}
    for node in reversed(work):
        if node in deadline and not isinstance(node.rows, Rows) and node.op != "partial":
            stays_ahead = node in free and not weights_change
            stage[node] = min(deadline[node], first - 1) if stays_ahead else deadline[node]
        for position, arg in enumerate(node.args):
            latest = stage[node] - (not is_row_local(node, position))
            deadline[arg] = min(latest, deadline.get(arg, latest))
    return stage
