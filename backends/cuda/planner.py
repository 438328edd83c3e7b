"""From a graph to its launch plan."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from mlpcore.backends.cpu import host
from mlpcore.backends.cuda import recombining, rewrites, waves
from mlpcore.backends.cuda.fitting import Fitted, Fitter
from mlpcore.backends.cuda.parts import Part, cut
from mlpcore.backends.cuda.plan import STEP, Buffer, Card, Count, Launch, Plan
from mlpcore.backends.cuda.scale import Scale
from mlpcore.backends.cuda.source import STEP_COUNTER, Memory
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.fusion import fuse_multiply_add
from mlpcore.backends.graph.nodes import Graph, Node, Rows
from mlpcore.backends.graph.schedule import Kernel, schedule

_NEXT_STEP = prim.elementwise("add", STEP_COUNTER, prim.constant(1, "int64"))


def make_plan(
    graph: Graph,
    card: Card,
    scale: Scale,
    precision: str = "full",
    in_place: frozenset[str] = frozenset(),
    sequences: frozenset[str] = frozenset(),
    standing: frozenset[str] = frozenset(),
) -> Plan:
    """`sequences` names the arrays with an item for each step, and `standing` seldom change."""
    graph = rewrites.slice_long_sums(rewrites.fold_whole_tiles(fuse_multiply_add(graph)), scale)
    if in_place:  # a call on few rows waits for the host, which another launch would slow
        graph = rewrites.segment_wide_sums(graph, scale)
    graph = rewrites.prepare_operands(graph, scale, precision, bool(standing))
    planned = schedule(graph, in_place)
    outputs = {n: name for name, n in planned.outputs.items()} | {_NEXT_STEP: STEP}
    memory = Memory(outputs, in_place | {STEP}, sequences)
    parts = [part for job in planned.jobs for part in cut(job, scale, precision, memory)]
    parts = recombining.in_readers(parts, memory)
    if sequences:
        parts = _counting_steps(parts)
    phases = waves.apart_from_setup(parts, memory, standing)
    fitter = Fitter(parts, memory, card)
    with ThreadPoolExecutor(host.thread_count()) as pool:
        found = [pool.map(fitter.fit, waves.side_by_side(phase, memory)) for phase in phases]
        setup, launches = ([fitted for group in each for fitted in group] for each in found)
    return _laid_out(setup, launches, memory)


def _counting_steps(parts: Sequence[Part]) -> list[Part]:
    """The last part does it, if it is one block's."""
    *earlier, last = parts
    counting = Kernel(1, None, {_NEXT_STEP}, [_NEXT_STEP])
    if last.axis == 1 and last.across == 1:
        return [*earlier, replace(last, kernels=(*last.kernels, counting))]
    return [*parts, Part.of(1, [counting], last.scale, last.precision)]


def _laid_out(setup: Sequence[Fitted], others: Sequence[Fitted], memory: Memory) -> Plan:
    """Give each matrix a buffer. One that is no longer read passes to the next of its shape."""
    chosen = [*setup, *others]
    partials = {
        n: part.blocks if rewrites.is_of_whole_tile(n) else part.blocks._replace(across=1)
        for fitted in chosen
        for part in fitted.parts
        for kernel in part.kernels
        for n in kernel.stores
        if n.op == "partial"
    }
    last_use = {n: fitted.source for fitted in chosen for n in fitted.source.matrices}
    lasting = {n for fitted in setup for n in fitted.source.matrices}
    buffers: list[Buffer] = []
    slots: dict[str | Node, int] = {}
    free: dict[Buffer, list[int]] = defaultdict(list)

    def slot(n: Node) -> int:
        if (location := memory.location(n)) not in slots:
            content = n.attr if n.op == "array" else None
            rows = partials.get(n, Count(n.rows))
            buffer = Buffer(rows, memory.pitch(n), n.dtype, memory.name(n), content)
            if not free[buffer]:
                free[buffer].append(len(buffers))
                buffers.append(buffer)
            slots[location] = free[buffer].pop()
        return slots[location]

    launches = []
    for parts, source, binary in chosen:
        counts = tuple(Count(c) if isinstance(c, Rows) else partials[c] for c in source.counts)
        # Triton appends two scratch addresses to every kernel's parameters.
        passed = (8,) * len(source.pointer_parameters) + (4,) * len(counts) + (8, 8)
        if passed != binary.parameter_bytes:
            raise RuntimeError("this Triton gives kernels other parameters than mlpcore passes")
        blocks = tuple(part.blocks for part in parts)
        launches.append(Launch(binary, tuple(map(slot, source.matrices)), counts, blocks))
        for n in source.matrices:
            if last_use[n] is source and memory.name(n) is None and n not in lasting:
                free[buffers[slots[n]]].append(slots[n])
    first, rest = tuple(launches[: len(setup)]), tuple(launches[len(setup) :])
    return Plan(tuple(buffers), first, rest, chosen[0].source.for_team)
