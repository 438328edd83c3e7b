"""The schedule: which loops compute a graph, in what order, and which values they store.

Stages run one after another. A stage has a job for each row axis in it, and a job takes a tile of
rows through its kernels. A kernel is one loop nest: a product, a move or a plain sweep, with the
elementwise work and reductions that follow it.

Two operations exist only here. A reduction over rows is a `partial` result for each `GRAIN` rows
and a `combine` of those, so that shapes alone fix the order of a sum.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Axis, Graph, Node, node, ordered, rewrite
from mlpcore.backends.graph.stages import LEAVES, assign_stages, batch_free, is_row_local

GRAIN = 16
# In operations. A compiler's time for one kernel grows faster than its length.
FULL_KERNEL = 128
# A code generator may introduce "fma", which is a·b + c, and "tile_sum" or "segment_sum",
# which finish a product that was formed in parts.
POINTWISE = prim.ELEMENTWISE | {"fma"}
FOLDS = prim.REDUCTIONS | {"partial"}
PRODUCTS = frozenset({"matmul", "tile_sum", "segment_sum"})
COSTLY = prim.TRANSCENDENTAL | {"divide", "sqrt"}


@dataclass(eq=False)
class Kernel:
    width: int
    head: Node | None
    """The product or move that the kernel starts from; None in a sweep."""
    computes: set[Node] = field(default_factory=set)
    stores: list[Node] = field(default_factory=list)

    def reads(self) -> list[Node]:
        """The values that it loads from memory."""
        needed = ordered(self.stores, lambda n: n not in self.computes)
        return [n for n in needed if n not in self.computes and n.op not in prim.IMPLICIT]


@dataclass(eq=False)
class Job:
    stage: int
    rows: Axis
    kernels: list[Kernel] = field(default_factory=list)


@dataclass
class Schedule:
    jobs: list[Job]
    """In the order of their stages."""
    outputs: dict[str, Node]
    setup: int
    """The stages below this number need no rows: they can be skipped while their inputs stand."""

    def kernels(self) -> Iterator[tuple[Job, Kernel]]:
        return ((job, kernel) for job in self.jobs for kernel in job.kernels)

    def __str__(self) -> str:
        return "\n".join(
            f"stage {job.stage}, {job.rows} × {kernel.width}: "
            f"{kernel.head.op if kernel.head else 'sweep'} of {len(kernel.computes)} operations, "
            f"reads {len(kernel.reads())}, stores {[n.op for n in kernel.stores]}"
            for job, kernel in self.kernels()
        )


def schedule(graph: Graph, in_place: frozenset[str] = frozenset()) -> Schedule:
    """Plan `graph`. The outputs named in `in_place` overwrite the inputs of the same names."""
    graph = _distinct_outputs(rewrite(graph, _lowered))
    nodes = graph.nodes()
    free = batch_free(nodes)
    stage = assign_stages(nodes, free, weights_change=bool(in_place))
    jobs, home = _place(nodes, stage, _pinned(nodes) | set(graph.values()))
    _fill(nodes, jobs, home, set(graph.values()))
    first_with_rows = min((s for n, s in stage.items() if n not in free), default=0)
    planned = Schedule(jobs, dict(graph), first_with_rows)
    _defer_unsafe_updates(planned, in_place)
    return planned


def _copy(x: Node, label: str = "") -> Node:
    return node("broadcast", (x,), x.shape, x.dtype, label)


def _lowered(n: Node) -> Node:
    if n.op == "stop_gradient":
        return n.args[0]
    if n.op in prim.REDUCTIONS and n.attr == 0:
        partial = node("partial", n.args, n.args[0].shape, n.dtype, n.op)
        return node("combine", (partial,), n.shape, n.dtype, n.op)
    if n.op not in POINTWISE | FOLDS and any(arg.op in prim.IMPLICIT for arg in n.args):
        args = tuple(_copy(arg) if arg.op in prim.IMPLICIT else arg for arg in n.args)
        return node(n.op, args, n.shape, n.dtype, n.attr)
    return n


def _distinct_outputs(graph: Graph) -> Graph:
    """Each output needs an operation of its own to write it."""
    seen: set[Node] = set()
    distinct = Graph()
    for name, result in graph.items():
        distinct[name] = _copy(result, name) if result in seen or result.op in LEAVES else result
        seen.add(result)
    return distinct


def _domain(n: Node) -> tuple[Axis, int]:
    """The shape of the loop that computes a node."""
    return n.args[0].shape if n.op in FOLDS else n.shape


def _fuses_into(arg: Node, user: Node) -> bool:
    """Whether `user` can take `arg` from a register, inside one loop."""
    return (
        user.op in POINTWISE | FOLDS
        and (arg.op in POINTWISE or arg.op in PRODUCTS)
        and arg.shape == _domain(user)
    )


def _pinned(nodes: list[Node]) -> set[Node]:
    """The nodes that need a kernel of their own choosing. Others go where they are used."""
    pinned = {arg for n in nodes for arg in n.args if not _fuses_into(arg, n)}
    chain: Counter[Node] = Counter()
    for n in nodes:
        length = 1 + max((chain[arg] for arg in n.args), default=0)
        if n.op not in POINTWISE or length > FULL_KERNEL // 2:
            pinned.add(n)
        elif n not in pinned:
            chain[n] = length
    return pinned


class _Filling:
    """A job whose kernels are being chosen. They are known by their positions."""

    def __init__(self, job: Job, pinned: set[Node]) -> None:
        self.job, self.pinned = job, pinned
        self.sizes: Counter[int] = Counter()
        self.computed_in: dict[Node, int] = {}
        self.sweeps_with_room: dict[int, list[int]] = defaultdict(list)  # by width

    def add(self, n: Node, moment: int) -> int:
        """Give `n` a kernel, no sooner than the `moment` at which its arguments exist."""
        needed = ordered(n.args, lambda m: m in self.pinned or m in self.computed_in)
        width, kernels = _domain(n)[1], self.job.kernels
        head = None if n.op in POINTWISE | FOLDS else n
        index = None if head else self._existing(width, moment, needed)
        if index is None:
            index = len(kernels)
            kernels.append(Kernel(width, head))
            self.sweeps_with_room[width] += [] if head else [index]
        new = [m for m in needed if m not in self.pinned and m not in self.computed_in]
        self.computed_in |= dict.fromkeys(new, index)
        self.sizes[index] += 1 + len(new)
        if self.sizes[index] >= FULL_KERNEL and index in self.sweeps_with_room[width]:
            self.sweeps_with_room[width].remove(index)
        return index

    def _existing(self, width: int, moment: int, needed: list[Node]) -> int | None:
        """A full kernel takes only what goes on from its own work, and only to twice the size."""
        if moment % 2 == 0 and self.sizes[moment // 2] < 2 * FULL_KERNEL:
            return moment // 2
        for index in (self.computed_in[m] for m in needed if m in self.computed_in):
            kernel = self.job.kernels[index]
            fits = index > moment // 2 and kernel.head is None and kernel.width == width
            if fits and FULL_KERNEL <= self.sizes[index] < 2 * FULL_KERNEL:
                return index
        sweeps = self.sweeps_with_room[width]
        later = bisect_right(sweeps, moment // 2)
        return sweeps[later] if later < len(sweeps) else None


def _place(
    nodes: list[Node], stage: Mapping[Node, int], pinned: set[Node]
) -> tuple[list[Job], dict[Node, Kernel]]:
    """Put each pinned node in the earliest kernel that can compute it."""
    fillings: dict[tuple[int, Axis], _Filling] = {}
    home: dict[Node, Kernel] = {}
    # Where in its job a value exists: 2k inside kernel k, and 2k + 1 after it.
    moment: dict[Node, int] = {}
    for n in nodes:
        if n.op in LEAVES:
            continue
        key = stage[n], n.rows
        local = [arg for arg in n.args if arg in stage and (stage[arg], arg.rows) == key]
        moment[n] = max((moment[arg] | (not _fuses_into(arg, n)) for arg in local), default=-1)
        if n not in pinned:
            continue
        if key not in fillings:
            fillings[key] = _Filling(Job(*key), pinned)
        index = fillings[key].add(n, moment[n])
        home[n], moment[n] = fillings[key].job.kernels[index], 2 * index
    return sorted((each.job for each in fillings.values()), key=lambda job: job.stage), home


def _turns(jobs: list[Job]) -> dict[Kernel, int]:
    return {kernel: i for i, kernel in enumerate(k for job in jobs for k in job.kernels)}


def _fill(nodes: list[Node], jobs: list[Job], home: dict[Node, Kernel], outputs: set[Node]) -> None:
    """Give each kernel the rest of its work, and decide what is stored and what is recomputed."""
    turn = _turns(jobs)
    users: dict[Node, set[Kernel]] = defaultdict(set)
    from_memory = set(outputs)
    for n in reversed(nodes):
        if n.op in LEAVES:
            continue
        first = home.get(n) or min(users[n], key=turn.__getitem__)
        computers = {first}
        if n not in home and first.head is None and is_cheap(n):
            computers = users[n]
        elif n in from_memory or users[n] - computers:
            first.stores.insert(0, n)
        for kernel in computers:
            kernel.computes.add(n)
        for arg in n.args:
            users[arg] |= computers
            if not _fuses_into(arg, n):
                from_memory.add(arg)


def is_cheap(n: Node) -> bool:
    """Whether computing a value again costs less than storing it."""
    return n.op not in COSTLY and sum(arg.shape == n.shape for arg in set(n.args)) <= 1


def _defer_unsafe_updates(planned: Schedule, in_place: frozenset[str]) -> None:
    """Where an old value is still read after its update is ready, copy the update in at the end."""
    turn = _turns(planned.jobs)
    writer: dict[Node, tuple[Job, Kernel]] = {}
    readers: dict[str, list[tuple[Job, Kernel, Node]]] = defaultdict(list)
    for job, kernel in planned.kernels():
        writer |= dict.fromkeys(kernel.stores, (job, kernel))
        for read in kernel.reads():
            if read.op == "input":
                readers[read.attr].append((job, kernel, read))

    def comes_first(job: Job, kernel: Kernel, old: Node, new: Node) -> bool:
        new_job, new_kernel = writer[new]
        if job is not new_job:
            return job.stage < new_job.stage
        uses = [(n, i) for n in kernel.computes for i, arg in enumerate(n.args) if arg is old]
        if kernel is new_kernel:
            return new.op in POINTWISE | PRODUCTS and all(n is not kernel.head for n, _ in uses)
        earlier = turn[kernel] < turn[new_kernel]
        return earlier and all(is_row_local(n, i) for n, i in uses)

    last: dict[Axis, Job] = {}
    for name in sorted(in_place):
        new = planned.outputs[name]
        if not all(comes_first(*reader, new) for reader in readers[name]):
            copy = planned.outputs[name] = _copy(new, name)
            job = last.setdefault(new.rows, Job(planned.jobs[-1].stage + 1, new.rows))
            job.kernels.append(Kernel(new.width, None, {copy}, [copy]))
    planned.jobs += last.values()
