"""The native thread pool, as LLVM: it runs a plan's stages, tile by tile, step after step.

A plan is int64 words: the scratch bytes that a thread needs, the stage count, and for each stage
its job count followed by a `JOB` record for each job. A pool is one `SLOT` record for each thread,
the caller's first. Waiting uses CPython's portable locks, which do not need the GIL.
"""

import sys

from mlpcore.backends.cpu.host import Target
from mlpcore.backends.cpu.ir import NULL, Function, Int, Module, Value, typed
from mlpcore.backends.cpu.layout import fixed_tiles

JOB = (
    *("function", "rows_slot", "grain", "fine_grain", "tile_rows"),
    *("cost", "batch_cost", "batch_slot"),
)
SLOT = (
    *("state", "stage", "frame", "team", "next", "scratch", "scratch_bytes", "lock", "pool"),
    *("busy", "threads", "started"),  # in the first slot only
)
SLOT_WORDS = 32  # far enough apart that no two slots are fetched together
IDLE, POSTED, RUNNING, ASLEEP = range(4)

# Vector instructions that repay handing work to one more thread.
_WORK_PER_THREAD = 24_000
_SPINS = 1 << 13
MOST_THREADS = 1024
OUT_OF_MEMORY = -1
YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


class Record:
    """Named int64 words at an address."""

    def __init__(self, f: Function, pointer: Value, fields: tuple[str, ...]) -> None:
        self.f, self.pointer, self.fields = f, pointer, fields

    def at(self, field: str) -> Value:
        return self.f.offset(self.pointer, "i64", self.fields.index(field))

    def __getitem__(self, field: str) -> Value:
        return self.f.load("i64", self.at(field))

    def __setitem__(self, field: str, value: Int) -> None:
        self.f.store(value, self.at(field))

    def address(self, field: str) -> Value:
        return self.f.load("ptr", self.at(field))

    def read(self, field: str) -> Value:
        return self.f.let("i64", f"load atomic i64, {self.at(field)} acquire, align 8")

    def publish(self, field: str, value: int) -> None:
        self.f.do(f"store atomic i64 {value}, {self.at(field)} release, align 8")

    def update(self, op: str, field: str, value: int) -> Value:
        """An atomic operation, which gives the old value."""
        return self.f.let("i64", f"atomicrmw {op} {self.at(field)}, i64 {value} acq_rel")

    def swap_if(self, field: str, old: int, new: int) -> Value:
        pair = self.f.let(
            "{i64, i1}", f"cmpxchg {self.at(field)}, i64 {old}, i64 {new} acq_rel acquire"
        )
        return self.f.let("i1", f"extractvalue {pair}, 1")


def word(f: Function, pointer: Value, index: Int) -> Value:
    return f.load("i64", f.offset(pointer, "i64", index))


def _slot(f: Function, pool: Value, thread: Int) -> Record:
    return Record(f, f.offset(pool, "i64", f.times(thread, SLOT_WORDS)), SLOT)


def _job(f: Function, stage: Value, index: Int) -> Record:
    return Record(f, f.offset(stage, "i64", f.add(f.times(index, len(JOB)), 1)), JOB)


def _pause(f: Function, target: Target) -> None:
    if target.is_x86:
        f.call("void", "llvm.x86.sse2.pause")
    elif target.triple.startswith(("aarch64", "arm64")):
        f.call("void", "llvm.aarch64.isb", Value("i32", "15"))


def define_pool(module: Module, target: Target) -> None:
    module.define(_run_task(Function(module, "i1")), "run_task")
    module.define(_work(Function(module)), "work")
    module.define(_worker(Function(module), target), "worker")
    module.define(_gather_team(Function(module, "i64")), "gather_team")
    module.define(_run_stage(Function(module, "i1"), target), "run_stage")
    module.define(_execute(Function(module, "i64")), "execute")


def _first_row(f: Function, tile: Int, tiles: Int, rows: Int, grain: Int, grains: Int) -> Int:
    """Where a tile starts, when whole grains are shared evenly among the tiles."""
    # At a tie the later tiles take the odd grain, since the last one may be short.
    half = f.over(f.add(tiles, f.select(f.compare("sgt", grains, 1), -1, 0)), 2)
    nearest_grain = f.over(f.add(f.times(grains, tile), half), tiles)
    return f.least(f.times(nearest_grain, grain), rows)


def _run_task(f: Function) -> Function:
    """Run tile number `task` of one thread's share of a stage. False if there is no such tile."""
    me, owner, task = Record(f, f.parameter("ptr"), SLOT), f.parameter("i64"), f.parameter("i64")
    stage, frame, team = me.address("stage"), me.address("frame"), me["team"]
    remaining = [task]
    with f.loop(0, word(f, stage, 0), carried=remaining) as index:
        job = _job(f, stage, index)
        rows, fixed = word(f, frame, job["rows_slot"]), f.compare("eq", job["tile_rows"], 0)
        each = f.over_up(rows, f.times(f.most(job["tile_rows"], 1), team))
        tiles = f.select(fixed, fixed_tiles(f, rows), f.times(each, team))
        grain = f.select(f.compare("eq", each, 1), job["fine_grain"], job["grain"])
        grains = f.over_up(rows, grain)
        first, stop = (f.over_up(f.times(tiles, f.add(owner, k)), team) for k in (0, 1))
        share = f.binary("sub", stop, first)
        with f.when(f.compare("slt", remaining[0], share)):
            tile = f.add(first, remaining[0])
            start, end = (_first_row(f, f.add(tile, k), tiles, rows, grain, grains) for k in (0, 1))
            count = f.binary("sub", end, start)
            # Even an empty fixed tile has its product, of zeros, to write.
            with f.when(f.binary("or", fixed, f.compare("sgt", count, 0))):
                aligned = f.binary("and", f.add(me["scratch"], 63), -64)
                scratch = f.convert("inttoptr", aligned, "ptr")
                f.call("void", job.address("function"), frame, scratch, tile, start, count)
            f.finish(Value("i1", "1"))
            f.label(f.name())
        remaining[0] = f.binary("sub", remaining[0], share)
    f.finish(Value("i1", "0"))
    return f


def _work(f: Function) -> Function:
    """A thread takes its own tiles, whose data its cache holds, then what others have left."""
    pool, thread = f.parameter("ptr"), f.parameter("i64")
    me = _slot(f, pool, thread)
    team = me["team"]
    with f.loop(thread, f.add(thread, team)) as turn:
        owner = f.binary("urem", turn, team)
        with f.forever() as leave_if:
            task = _slot(f, pool, owner).update("add", "next", 1)
            ran = f.call("i1", "run_task", me.pointer, owner, task, declare=False)
            leave_if(f.compare("eq", ran, 0))
    f.finish()
    return f


def _worker(f: Function, target: Target) -> Function:
    me = Record(f, f.parameter("ptr"), SLOT)
    distance = f.binary("sub", f.convert("ptrtoint", me.pointer, "i64"), me["pool"])
    thread, spins = f.over(distance, 8 * SLOT_WORDS), f.allocate("i64")
    f.store(0, spins)
    with f.forever():
        _pause(f, target)
        f.store(f.add(f.load("i64", spins), 1), spins)
        with (
            f.when(f.compare("eq", me.read("state"), POSTED)),
            f.when(me.swap_if("state", POSTED, RUNNING)),
        ):
            f.call("void", "work", me.address("pool"), thread, declare=False)
            me.publish("state", IDLE)
            f.store(0, spins)
        with (
            f.when(f.compare("sgt", f.load("i64", spins), _SPINS)),
            f.when(me.swap_if("state", IDLE, ASLEEP)),
        ):
            f.call("i32", "PyThread_acquire_lock", me.address("lock"), Value("i32", "1"))
            f.store(0, spins)
    f.finish()
    return f


def _gather_team(f: Function) -> Function:
    """Start threads and grow their scratch. Gives how many of those wanted are ready."""
    pool, wanted, size = f.parameter("ptr"), f.parameter("i64"), f.parameter("i64")
    first = _slot(f, pool, 0)
    with f.loop(0, wanted) as thread:
        slot = _slot(f, pool, thread)
        with f.when(f.compare("slt", slot["scratch_bytes"], size)):
            larger = f.call("ptr", "PyMem_RawMalloc", f.add(size, 64))
            f.return_if(f.compare("eq", larger, NULL), thread)
            f.call("void", "PyMem_RawFree", slot.address("scratch"))
            slot["scratch"], slot["scratch_bytes"] = larger, size
        with f.when(f.compare("sgt", thread, first["started"])):
            lock = f.call("ptr", "PyThread_allocate_lock")
            f.return_if(f.compare("eq", lock, NULL), thread)
            f.call("i32", "PyThread_acquire_lock", lock, Value("i32", "1"))
            slot["lock"], slot["pool"], slot["state"] = lock, pool, IDLE
            worker = Value("ptr", "@worker")
            started = f.call("i32", "PyThread_start_new_thread", worker, slot.pointer)
            with f.when(f.compare("eq", started, -1)):
                f.call("void", "PyThread_free_lock", lock)
                first["threads"] = thread
            f.return_if(f.compare("eq", started, -1), thread)
            first["started"] = thread
    f.finish(wanted)
    return f


def _run_stage(f: Function, target: Target) -> Function:
    pool, stage, frame = (f.parameter("ptr") for _ in range(3))
    scratch_bytes, allowed = f.parameter("i64"), f.parameter("i64")
    totals = [typed(0), typed(0)]
    with f.loop(0, word(f, stage, 0), carried=totals) as index:
        job = _job(f, stage, index)
        rows = word(f, frame, job["rows_slot"])
        for_batch = f.times(job["batch_cost"], word(f, frame, job["batch_slot"]))
        work = f.times(rows, f.add(job["cost"], for_batch))
        pieces = f.over_up(rows, job["fine_grain"])
        totals[:] = f.binary("add", totals[0], work), f.most(totals[1], pieces)
    most = f.least(f.least(_slot(f, pool, 0)["threads"], allowed), totals[1])
    wanted = f.clamp(f.over(totals[0], _WORK_PER_THREAD), 1, most)
    team = f.call("i64", "gather_team", pool, wanted, scratch_bytes, declare=False)
    f.return_if(f.compare("eq", team, 0), Value("i1", "0"))
    with f.loop(0, team) as thread:
        slot = _slot(f, pool, thread)
        slot["stage"], slot["frame"], slot["team"], slot["next"] = stage, frame, team, 0
    with f.loop(1, team) as thread:
        slot = _slot(f, pool, thread)
        with f.when(f.compare("eq", slot.update("xchg", "state", POSTED), ASLEEP)):
            f.call("void", "PyThread_release_lock", slot.address("lock"))
    f.call("void", "work", pool, 0, declare=False)
    # A thread that has not begun is called off, so a busy machine never makes us wait for one.
    spins = f.allocate("i64")
    f.store(0, spins)
    with f.loop(1, team) as thread:
        slot = _slot(f, pool, thread)
        slot.swap_if("state", POSTED, IDLE)
        with f.forever() as leave_if:
            leave_if(f.compare("ne", slot.read("state"), RUNNING))
            _pause(f, target)
            f.store(f.add(f.load("i64", spins), 1), spins)
            with f.when(f.compare("sgt", f.load("i64", spins), _SPINS)):
                f.call("i32", YIELD)
    f.finish(Value("i1", "1"))
    return f


def _execute(f: Function) -> Function:
    """Run a plan `steps` times, on at most `allowed` threads. Gives 0, or OUT_OF_MEMORY.

    `advance` is a count, then pairs of a frame slot and the bytes that it moves by after each step.
    """
    shared, plan, frame, advance = (f.parameter("ptr") for _ in range(4))
    steps, allowed = f.parameter("i64"), f.parameter("i64")
    # While another Python thread has the pool, this one works alone.
    ours = f.compare("eq", _slot(f, shared, 0).update("xchg", "busy", 1), 0)
    alone = Record(f, f.allocate("i64", SLOT_WORDS), SLOT)
    alone["threads"], alone["started"], alone["scratch"], alone["scratch_bytes"] = 1, 0, 0, 0
    pool = f.select(ours, shared, alone.pointer)

    def finish_if(condition: Value, result: Int) -> None:
        with f.when(condition):
            with f.when(ours):
                _slot(f, shared, 0).publish("busy", 0)
            with f.when(f.compare("ne", alone["scratch"], 0)):
                f.call("void", "PyMem_RawFree", alone.address("scratch"))
        f.return_if(condition, result)

    with f.loop(0, steps):
        stage = [f.offset(plan, "i64", 2)]
        with f.loop(0, word(f, plan, 1), carried=stage):
            work = stage[0], frame, word(f, plan, 0), allowed
            ran = f.call("i1", "run_stage", pool, *work, declare=False)
            finish_if(f.compare("eq", ran, 0), OUT_OF_MEMORY)
            stage[0] = _job(f, stage[0], word(f, stage[0], 0)).pointer
        with f.when(f.compare("ne", advance, NULL)), f.loop(0, word(f, advance, 0)) as index:
            pair = f.offset(advance, "i64", f.add(f.times(index, 2), 1))
            slot = f.offset(frame, "i64", word(f, pair, 0))
            f.store(f.add(f.load("i64", slot), word(f, pair, 1)), slot)
    finish_if(Value("i1", "1"), 0)
    f.do("unreachable")
    return f
