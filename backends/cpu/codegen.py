"""From a graph to LLVM text, with a description of how the runtime is to call it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlpcore.backends.cpu import bfloat16, few_rows, moves, panels, sweeps, unpacked
from mlpcore.backends.cpu.host import Target
from mlpcore.backends.cpu.ir import Function, Module, Value
from mlpcore.backends.cpu.layout import Buffer, ColumnJob, Layout
from mlpcore.backends.cpu.products import Product
from mlpcore.backends.cpu.rewrites import (
    is_optional,
    pack_right_operands,
    split_small_gradients,
)
from mlpcore.backends.cpu.strips import Strips
from mlpcore.backends.cpu.tile import Operand, Tile
from mlpcore.backends.graph.fusion import fuse_multiply_add
from mlpcore.backends.graph.nodes import Axis, Graph, Node, Rows
from mlpcore.backends.graph.schedule import Job, Kernel, Schedule, schedule

# In lines. LLVM's time for a straight run of code grows faster than its length.
_LONG_FUNCTION = 1000


def _write_product(tile: Tile, n: Node) -> None:
    packed = Strips if tile.share else Product
    if n.attr == "nt" and is_optional(n.args[1]):
        with tile.f.when(is_repaid := unpacked.is_repaid(tile, n.args[1])):
            packed(tile).write()
        tile.f.return_if(is_repaid)
        unpacked.Unpacked(tile, n).write()
    else:
        packed(tile).write()


WRITERS: dict[str, Callable[[Tile, Node], None]] = {
    "matmul": _write_product,
    "tile_product": _write_product,
    "tile_sum": sweeps.write_tile_sum,
    "paired": bfloat16.write_paired,
    "panels": panels.write_panels,
    "columns": moves.write_columns,
    "concat": moves.write_concat,
    "transpose": moves.write_transpose,
    "gather": moves.write_gather,
    "scatter_add": moves.write_scatter_add,
    "combine": moves.write_combine,
}


@dataclass(frozen=True)
class JobEntry:
    """One job: its function is `job<position>(frame, scratch, tile, first row, rows)`."""

    stage: int
    axis: Axis
    """What its tiles divide: the rows, or in a `ColumnJob` the columns."""
    grain: int
    fine_grain: int
    tile_rows: int
    """0 where `fixed_tiles` decides."""
    cost: int
    """Roughly the vector instructions for each row."""
    batch_cost: int = 0
    batch_axis: Axis = 1
    """A row of weights costs `batch_cost` more for each row of this batch."""


@dataclass(frozen=True)
class Interface:
    """A frame holds the address of each buffer, then the length of each axis."""

    buffers: tuple[Buffer, ...]
    axes: tuple[Axis, ...]
    jobs: tuple[JobEntry, ...]
    setup: int
    scratch_bytes: int
    working: tuple[int, ...]
    """The positions of the buffers without a name that are written after setup."""


def plan(graph: Graph, in_place: frozenset[str] = frozenset()) -> Schedule:
    packed = pack_right_operands(fuse_multiply_add(graph), weights_change=bool(in_place))
    return schedule(split_small_gradients(packed), in_place)


def generate(
    graph: Graph,
    padded: frozenset[str],
    in_place: frozenset[str],
    target: Target,
    for_few_rows: bool = False,
) -> tuple[str, Interface]:
    planned = plan(graph, in_place)
    if for_few_rows:
        planned = few_rows.by_columns(planned)
    layout = Layout(planned, padded, target)
    lengths = [n.rows for n in graph.nodes()] + [
        n.attr for n in graph.nodes() if n.op == "row_count"
    ]
    axes = tuple(dict.fromkeys([1, *lengths, *map(_tiled_axis, planned.jobs)]))
    slots: dict[object, int] = {key: i for i, key in enumerate([*layout.buffers, *axes])}
    module = Module()
    entries = []
    for position, job in enumerate(planned.jobs):
        module.define(_job_function(module, layout, job, slots, bool(in_place)), f"job{position}")
        tiling = layout.tilings[job]
        entries.append(
            JobEntry(
                job.stage,
                _tiled_axis(job),
                tiling.grain,
                tiling.fine_grain,
                0 if tiling.fixed else tiling.rows,
                *_cost(job, target),
            )
        )
    scratch = max(tiling.scratch_bytes for tiling in layout.tilings.values())
    buffers = tuple(layout.buffers.values())
    written = (n for job, k in planned.kernels() if job.stage >= planned.setup for n in k.stores)
    working = tuple(slots[n] for n in written if n in layout.buffers and not layout.buffers[n].name)
    return str(module), Interface(buffers, axes, tuple(entries), planned.setup, scratch, working)


def _tiled_axis(job: Job) -> Axis:
    return job.kernels[0].width if isinstance(job, ColumnJob) else job.rows


def _job_function(
    module: Module, layout: Layout, job: Job, slots: dict[object, int], iterates: bool
) -> Function:
    f, waiting = _with_job_parameters(module), deque(job.kernels)
    with _subnormals_as_zero(f, iterates and layout.target.is_x86):
        _call_kernels(f, layout, job, waiting, slots)
        while waiting:
            more = _with_job_parameters(module)
            _call_kernels(more, layout, job, waiting, slots)
            more.finish()
            f.call("void", module.define(more), *f.parameters, declare=False)
    f.finish()
    return f


def _with_job_parameters(module: Module) -> Function:
    f = Function(module)
    for type_ in ("ptr", "ptr", "i64", "i64", "i64"):
        f.parameter(type_)
    return f


def _call_kernels(
    f: Function, layout: Layout, job: Job, waiting: deque[Kernel], slots: dict[object, int]
) -> None:
    """Take kernels from `waiting` until `f` is long enough."""
    frame, scratch, *extent = f.parameters

    def argument(operand: Operand) -> Value:
        if not isinstance(operand, Rows) and operand in layout.offsets:
            return f.offset(scratch, "i8", layout.offsets[operand])
        type_ = "i64" if isinstance(operand, Rows) else "ptr"
        return f.load(type_, f.offset(frame, "i64", slots[operand]))

    while waiting and len(f.lines) < _LONG_FUNCTION:
        kernel = waiting.popleft()
        tile = Tile(f.module, layout, job, kernel)
        if kernel.head is None:
            sweeps.write_sweep(tile)
        else:
            WRITERS[kernel.head.op](tile, kernel.head)
        tile.f.finish()
        name = f.module.define(tile.f)
        f.call("void", name, *extent, *map(argument, tile.operands), declare=False)


@contextmanager
def _subnormals_as_zero(f: Function, wanted: bool) -> Iterator[None]:
    """State that decays step by step ends up subnormal, which x86 processors can be slow at."""
    if not wanted:
        yield
        return
    saved, flushing = f.allocate("i32"), f.allocate("i32")
    f.call("void", "llvm.x86.sse.stmxcsr", saved)
    f.store(f.binary("or", f.load("i32", saved), 0x8040), flushing)
    f.call("void", "llvm.x86.sse.ldmxcsr", flushing)
    yield
    f.call("void", "llvm.x86.sse.ldmxcsr", saved)


def _cost(job: Job, target: Target) -> tuple[int, int, Axis]:
    fixed, summed = 0, dict[Axis, int]()
    for kernel in job.kernels:
        head = kernel.head
        lanes = target.vector_bits // (64 if kernel.stores[0].dtype == "float64" else 32)
        vectors = -(-kernel.width // lanes)
        fixed += vectors * (sweeps.cost(kernel) + (12 if head and head.op == "panels" else 0))
        if head is not None and isinstance(job, ColumnJob):
            each = -(-(head.args[0].width + sweeps.cost(kernel)) // lanes)
            return 4 * each, each, job.rows  # the wait for a weight is as long as four rows
        if head is not None and head.op == "matmul":
            terms = head.args[0].rows if head.attr == "tn" else head.args[0].width
            if isinstance(terms, Rows):
                summed[terms] = summed.get(terms, 0) + vectors
            else:
                fixed += terms * kernel.width // lanes
        elif head is not None and head.op == "tile_product":
            fixed += head.args[0].width * vectors
    return next(((fixed, cost, axis) for axis, cost in summed.items()), (fixed, 0, 1))
