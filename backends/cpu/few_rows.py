"""A schedule for small batches, in which threads share the columns of each large product.

Sharing the rows would have each thread read all of the weight, and that is what takes the time.
This way a thread mostly reads the part that it updates. No sum changes its order, and so no bit.
"""

from collections.abc import Iterator
from itertools import groupby

from mlpcore.backends.cpu.host import Target
from mlpcore.backends.cpu.layout import ColumnJob, RowSums, weight_bytes
from mlpcore.backends.graph.nodes import Graph, Node, Rows, ordered
from mlpcore.backends.graph.primitives import REDUCTIONS
from mlpcore.backends.graph.schedule import Job, Kernel, Schedule

MOST_ROWS = 48
"""From about here, passing activations between cores costs what sharing the weights saves."""
_LEAST_WIDTH, _LEAST_BYTES = 64, 128 << 10


def is_worthwhile(graph: Graph, target: Target) -> bool:
    """Weights that stay well within one core's cache are read faster than threads can meet."""
    gains = (weight_bytes(n) - _LEAST_BYTES for n in graph.nodes() if _is_shared(n))
    return sum(gains) > target.l2_bytes // 2


def _is_shared(n: Node | None) -> bool:
    """Whether it is a batch times a weight whose columns repay a meeting of the threads."""
    if n is None or n.op != "matmul" or n.attr == "tn" or not isinstance(n.rows, Rows):
        return False
    return n.width >= _LEAST_WIDTH and weight_bytes(n) >= _LEAST_BYTES


def by_columns(planned: Schedule) -> Schedule:
    """Each large product gets a stage of its own."""
    chains = [list(_cut(job)) for job in planned.jobs]
    spacing = max(map(len, chains))
    for chain in chains:
        for position, job in enumerate(chain):
            job.stage = job.stage * spacing + position
    jobs = sorted((job for chain in chains for job in chain), key=lambda job: job.stage)
    return Schedule(jobs, planned.outputs, planned.setup * spacing)


def _cut(job: Job) -> Iterator[Job]:
    kernels = (part for kernel in job.kernels for part in _apart_from_row_sums(kernel))
    for shared, run in groupby(kernels, lambda kernel: _is_shared(kernel.head)):
        if shared:
            yield from (ColumnJob(job.stage, job.rows, [kernel]) for kernel in run)
        else:
            yield Job(job.stage, job.rows, list(run))


def _apart_from_row_sums(kernel: Kernel) -> list[Kernel]:
    """A reduction along a row needs every thread's columns, so it moves to a sweep."""
    sums = [n for n in kernel.stores if n.op in REDUCTIONS]
    if not (sums and (head := kernel.head) and _is_shared(head)):
        return [kernel]
    stores = [n for n in kernel.stores if n not in sums]
    free = kernel.computes - {head, *stores}
    needed = ordered(sums, lambda n: n not in free)
    stores += [n for n in needed if n is head and n not in stores]
    kept = kernel.computes.intersection(ordered(stores, lambda n: n not in kernel.computes))
    return [
        Kernel(kernel.width, head, kept, stores),
        RowSums(kernel.width, None, free.intersection(needed), sums, dtype=head.dtype),
    ]
