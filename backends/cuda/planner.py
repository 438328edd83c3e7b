"""From a graph to its launch plan."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, zip_longest

from mlpcore.backends.cpu import host
from mlpcore.backends.cpu.rewrites import fuse_multiply_add
from mlpcore.backends.cuda.fitting import Fitted, Fitter
from mlpcore.backends.cuda.parts import Part, cut
from mlpcore.backends.cuda.plan import STEP, Buffer, Card, Count, Launch, Plan
from mlpcore.backends.cuda.rewrites import slice_long_sums
from mlpcore.backends.cuda.source import STEP_COUNTER, Memory
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, Node, Rows
from mlpcore.backends.graph.schedule import Job, Kernel, Schedule, schedule


def make_plan(
    graph: Graph,
    card: Card,
    precision: str = "full",
    in_place: frozenset[str] = frozenset(),
    sequences: frozenset[str] = frozenset(),
    long: frozenset[Rows] = frozenset(),
) -> Plan:
    """`sequences` names the arrays with an item for each step, and `long` the axes of many rows."""
    planned = schedule(fuse_multiply_add(slice_long_sums(graph, long)), in_place)
    if sequences:
        _count_steps(planned)
    outputs = {n: name for name, n in planned.outputs.items()}
    memory = Memory(outputs, in_place | {STEP}, sequences)
    groups = list(_side_by_side(planned.jobs, long))
    fitter = Fitter([part for group in groups for part in group], memory, precision, card)
    with ThreadPoolExecutor(host.thread_count()) as pool:
        chosen = [fitted for found in pool.map(fitter.fit, groups) for fitted in found]
    return _laid_out(chosen, memory)


def _count_steps(planned: Schedule) -> None:
    following = prim.elementwise("add", STEP_COUNTER, prim.constant(1, "int64"))
    planned.outputs[STEP] = following
    kernel = Kernel(1, None, {following}, [following])
    planned.jobs.append(Job(planned.jobs[-1].stage + 1, 1, [kernel]))


def _side_by_side(jobs: Sequence[Job], long: frozenset[Rows]) -> Iterator[list[Part]]:
    """The jobs of a stage are independent, so their first parts can share a launch, and so on."""
    for _, stage in groupby(jobs, lambda job: job.stage):
        for wave in zip_longest(*(cut(job, long) for job in stage)):
            by_warps = defaultdict(list)
            for part in filter(None, wave):
                by_warps[part.warps].append(part)
            yield from by_warps.values()


def _laid_out(chosen: Sequence[Fitted], memory: Memory) -> Plan:
    """Give each matrix a buffer. One that is no longer read passes to the next of its shape."""
    partials = {
        n: Count(part.axis, part.rows)
        for fitted in chosen
        for part in fitted.parts
        for kernel in part.kernels
        for n in kernel.stores
        if n.op == "partial"
    }
    last_use = {n: fitted.source for fitted in chosen for n in fitted.source.matrices}
    buffers: list[Buffer] = []
    slots: dict[str | Node, int] = {}
    free: dict[Buffer, list[int]] = defaultdict(list)

    def slot(n: Node) -> int:
        if (location := memory.location(n)) not in slots:
            content = n.attr if n.op == "array" else None
            rows = partials.get(n, Count(n.rows))
            buffer = Buffer(rows, n.width, n.dtype, memory.name(n), content)
            if not free[buffer]:
                free[buffer].append(len(buffers))
                buffers.append(buffer)
            slots[location] = free[buffer].pop()
        return slots[location]

    launches = []
    for parts, source, binary in chosen:
        counts = (Count(c) if isinstance(c, Rows) else partials[c] for c in source.counts)
        tiles = ((Count(part.axis, part.rows), part.across) for part in parts)
        launch = Launch(binary, tuple(map(slot, source.matrices)), tuple(counts), tuple(tiles))
        if launch.parameter_bytes != binary.parameter_bytes:
            raise RuntimeError("this Triton gives kernels other parameters than mlpcore passes")
        launches.append(launch)
        for n in source.matrices:
            if last_use[n] is source and memory.name(n) is None:
                free[buffers[slots[n]]].append(slots[n])
    return Plan(tuple(buffers), tuple(launches))
