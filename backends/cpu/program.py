"""Compiled graphs, and frames: a program together with checked memory for it to work on."""

import functools
import json
import weakref
from collections.abc import Callable, Mapping
from dataclasses import astuple
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpcore.backends import cache
from mlpcore.backends.bounded import Spares
from mlpcore.backends.cpu import host, jit, memory
from mlpcore.backends.cpu.codegen import Interface, JobEntry, generate
from mlpcore.backends.cpu.layout import Buffer
from mlpcore.backends.cpu.pacing import Pace
from mlpcore.backends.cpu.runtime import address, runtime
from mlpcore.backends.cpu.threads import MOST_THREADS, OUT_OF_MEMORY
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Axis, Graph, Node, Rows, rewrite
from mlpcore.backends.locks import ForkSafeLock
from mlpcore.backends.sequences import check_steps

Matrix = NDArray[Any]
# Row indices are 32-bit in generated code, and tile arithmetic squares the row count.
MOST_ROWS = 2**31 - 1
# Vector instructions: below the first a call keeps the GIL, and the second takes about a second.
_BRIEF_WORK, _LONG_WORK = 100_000, 1 << 32
_MOST_SPARE_BYTES = 64 << 20
_MOST_PACES = 16


class Program:
    """Machine code for a graph.

    The inputs named in `padded` come from `memory.allocate`; others are contiguous. The outputs
    named in `in_place` overwrite the inputs of their names. `for_few_rows` changes only its speed.
    """

    def __init__(
        self,
        graph: Graph,
        padded: frozenset[str] = frozenset(),
        in_place: frozenset[str] = frozenset(),
        for_few_rows: bool = False,
    ) -> None:
        self.captured: dict[str, Matrix] = {}
        graph = rewrite(graph, self._as_input)
        source = _first_equal(_Source(graph, padded, in_place, host.target(), for_few_rows))
        self.interface, self.library = source.compiled()
        self.outputs = set(graph) - in_place
        self.in_place = in_place
        self.spare: Spares[_Memory] = Spares(maxlen=2)
        """The memory of the last frames to end: fresh pages can cost more than a short run."""
        self.pace = functools.lru_cache(_MOST_PACES)(lambda lengths: Pace(runtime().thread_count))
        """For each tuple of row counts, which lasts from one short run to the next."""
        face = self.interface
        self.axis_slots = {axis: len(face.buffers) + i for i, axis in enumerate(face.axes)}
        jobs = list(zip(face.jobs, self.library.addresses, strict=True))
        self.setup = self._plan([each for each in jobs if each[0].stage < face.setup])
        self.main = self._plan([each for each in jobs if each[0].stage >= face.setup])
        self.whole = self._plan(jobs)

    def bind(self, arrays: Mapping[str, Matrix], rows: Mapping[Rows, int]) -> "Frame":
        return Frame(self, arrays, rows)

    def take_spare(self, lengths: Mapping[Axis, int]) -> list[Matrix] | None:
        found = self.spare.take(lambda spare: spare.lengths == lengths)
        return found.matrices if found else None

    def _as_input(self, node: Node) -> Node:
        if node.op != "array":
            return node
        name = f"captured array {len(self.captured)}"
        self.captured[name] = prim.array_value(node).copy()
        return prim.input_(name, node.shape, node.dtype)

    def _plan(self, jobs: list[tuple[JobEntry, int]]) -> NDArray[np.int64]:
        stages = [list(stage) for _, stage in groupby(jobs, lambda each: each[0].stage)]
        words, slots = [self.interface.scratch_bytes + 1, len(stages)], self.axis_slots
        for stage in stages:
            words.append(len(stage))
            for job, function in stage:
                words += [function, slots[job.axis], job.grain, job.fine_grain, job.tile_rows]
                words += [job.cost, job.batch_cost, slots[job.batch_axis]]
        return np.array(words, np.int64)


class _Source:
    """What a compilation depends on. Equal sources give equal code."""

    def __init__(
        self,
        graph: Graph,
        padded: frozenset[str],
        in_place: frozenset[str],
        target: host.Target,
        for_few_rows: bool,
    ) -> None:
        self.arguments = graph, padded, in_place, target, for_few_rows
        self.target = target
        self.key = repr((graph.listing(), sorted(padded), sorted(in_place), target, for_few_rows))
        self._lock = ForkSafeLock()
        self._compiled: tuple[Interface, jit.Library] | None = None

    def compiled(self) -> tuple[Interface, jit.Library]:
        with self._lock:  # a second thread waits for the result, rather than repeat the work
            self._compiled = self._compiled or _compile(self)
            return self._compiled

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Source) and self.key == other.key


@functools.lru_cache(maxsize=128)
def _first_equal(source: _Source) -> _Source:
    return source


def _compile(source: _Source) -> tuple[Interface, jit.Library]:
    def build() -> bytes:
        text, interface = generate(*source.arguments)
        return json.dumps(astuple(interface)).encode() + b"\n" + jit.assemble(text, source.target)

    def with_axes(fields: list[Any]) -> list[Any]:
        return [Rows(*field) if isinstance(field, list) else field for field in fields]

    description, _, code = cache.cached(source.key, build).partition(b"\n")
    buffers, axes, jobs, setup, scratch, working = json.loads(description)
    interface = Interface(
        tuple(Buffer(*with_axes(buffer)) for buffer in buffers),
        tuple(with_axes(axes)),
        tuple(JobEntry(*with_axes(job)) for job in jobs),
        setup,
        scratch,
        tuple(working),
    )
    return interface, jit.Library(code, source.target, [f"job{i}" for i in range(len(jobs))])


class _Memory(weakref.ref["Frame"]):
    """A frame's own matrices, passed on by a callback in C. A `__del__` could lose a Ctrl-C."""

    lengths: dict[Axis, int]
    matrices: list[Matrix]


class Frame:
    """A program bound to its arrays. No address reaches generated code without passing here.

    Outputs that are not given are allocated. A frame serves one thread at a time.
    """

    def __init__(
        self, program: Program, arrays: Mapping[str, Matrix], rows: Mapping[Rows, int]
    ) -> None:
        self.program, self.arrays = program, program.captured | dict(arrays)
        buffers = program.interface.buffers
        self._lengths = {a: a if isinstance(a, int) else rows[a] for a in program.interface.axes}
        if not all(0 < length <= MOST_ROWS for length in self._lengths.values()):
            raise ValueError(f"row counts must be from 1 to {MOST_ROWS:,}, not {dict(rows)}")
        for buffer in buffers:
            if buffer.name in program.outputs and buffer.name not in self.arrays:
                self.arrays[str(buffer.name)] = np.empty(self._shape(buffer), buffer.dtype)
        unnamed = [buffer for buffer in buffers if not buffer.name]
        inner = program.take_spare(self._lengths) or self._zeroed(unnamed)
        is_kept = 0 < sum(array.nbytes for array in inner) <= _MOST_SPARE_BYTES
        self._memory = _Memory(self, program.spare.append if is_kept else None)
        self._memory.lengths, self._memory.matrices = self._lengths, inner
        spare = iter(inner)
        held = [
            self._checked(b, self.arrays[b.name], self._shape(b)) if b.name else next(spare)
            for b in buffers
        ]
        self.words = np.array([*map(address, held), *self._lengths.values()], np.int64)

        sequences = {slot: array for slot, array in enumerate(held) if array.ndim == 3}
        self._most_steps = min(map(len, sequences.values()), default=1)
        moves = [word for slot, array in sequences.items() for word in (slot, array.strides[0])]
        self._advance = np.array([len(sequences), *moves], np.int64)
        self._first_words = self.words.copy()
        self._advance_at = address(self._advance) if sequences else None
        self._whole = _executing(program.whole, self.words, self._advance_at)
        self._setup = _executing(program.setup, self.words)
        self._pace = program.pace(tuple(self._lengths.values())) if program.in_place else None

    def _shape(self, buffer: Buffer) -> tuple[int, int]:
        return buffer.shape(self._lengths[buffer.rows])

    def _zeroed(self, buffers: list[Buffer]) -> list[Matrix]:
        return memory.allocate([(*self._shape(buffer), buffer.dtype) for buffer in buffers])

    def _checked(self, buffer: Buffer, array: Matrix, shape: tuple[int, int]) -> Matrix:
        strides, flags = (buffer.stride * array.itemsize, array.itemsize), array.flags
        written = buffer.name in self.program.outputs or buffer.name in self.program.in_place
        if not (
            isinstance(array, np.ndarray)
            and array.dtype == buffer.dtype
            and array.ndim in (2, 3)
            and array.shape[-2:] == shape
            and (shape[0] == 1 or array.strides[-2] == strides[0])
            and (shape[1] == 1 or array.strides[-1] == strides[1])
            and flags.aligned
            and (flags.writeable or not written)
        ):
            raise ValueError(
                f"{buffer.name!r} must be {buffer.dtype}{list(shape)} with strides {strides}, "
                f"not {array.dtype}{list(array.shape)} with strides {array.strides}"
            )
        return array

    def run(self, steps: int = 1) -> None:
        check_steps(steps, self._most_steps)
        try:
            pace, whole = self._pace, self._whole
            _enough_memory(pace.run(whole, steps) if pace else whole(steps, MOST_THREADS))
        finally:
            if self._advance_at:
                self.words[:] = self._first_words

    def run_setup(self) -> None:
        """Only the stages that need no rows."""
        _enough_memory(self._setup(1, MOST_THREADS))

    def row_function(self, source: str, result: str, most_rows: int) -> Callable[[Any], Any]:
        """What maps arrays of any row count from one input to one output, after setup.

        It gives None for an array that it cannot take as it is, or with more than `most_rows`.
        If the graph keeps other values between its stages, the frame's own rows are the most.
        Any number of threads may call it at once.
        """
        program, face = self.program, self.program.interface
        slots = {b.name: slot for slot, b in enumerate(face.buffers) if isinstance(b.rows, Rows)}
        x, y = self.arrays[source], face.buffers[slots[result]]
        if face.working:
            most_rows = min(most_rows, self._lengths[y.rows])
        fields = {
            "plan": address(program.main),
            "frame_words": len(self.words),
            "in_width": x.shape[1],
            "out_width": y.width,
            # An input that is never read has no slot: the output's is written after it.
            "in_slot": slots.get(source, slots[result]),
            "out_slot": slots[result],
            "rows_slot": program.axis_slots[y.rows],
            "most_rows": min(most_rows, self.rows_in_a_second()),
            "brief_rows": _BRIEF_WORK // self._row_cost(),
        }
        make = functools.partial(self._builtin, y.dtype, fields)
        return _one_for_each_caller(make) if face.working else make()

    def run_on(self, matrices: Mapping[str, Matrix], rows: int) -> None:
        """After setup, with these in place of all that has a batch's rows. Threads may share it."""
        program, words = self.program, self.words.copy()
        for slot, buffer in enumerate(program.interface.buffers):
            if isinstance(buffer.rows, Rows):
                matrix = matrices[str(buffer.name)]
                words[slot] = address(self._checked(buffer, matrix, buffer.shape(rows)))
                words[program.axis_slots[buffer.rows]] = rows
        _enough_memory(_executing(program.main, words)(1, MOST_THREADS))

    def _builtin(self, dtype: str, fields: dict[str, int]) -> Callable[[Any], Any]:
        """With working buffers of its own. What setup made is shared."""
        face, words = self.program.interface, self.words.copy()
        own = self._zeroed([face.buffers[slot] for slot in face.working])
        words[list(face.working)] = [address(array) for array in own]
        return runtime().builtin(dtype, fields | {"frame": address(words)}, (self, words, own))

    def _row_cost(self) -> int:
        return 1 + sum(
            job.cost if isinstance(job.axis, Rows) else job.batch_cost * job.axis
            for job in self.program.interface.jobs
        )

    def rows_in_a_second(self) -> int:
        """Roughly; a longer native call would keep Ctrl-C waiting."""
        return min(MOST_ROWS, max(1024, _LONG_WORK // self._row_cost()))


def _executing(
    plan: Matrix, words: Matrix, advance: int | None = None
) -> Callable[[int, int], int]:
    """It takes steps and threads. The caller keeps the arrays alive."""
    bound = runtime().pool, address(plan), address(words), advance
    return functools.partial(runtime().execute, *bound)


def _one_for_each_caller(make: Callable[[], Callable[[Any], Any]]) -> Callable[[Any], Any]:
    """Under a lock, a server's threads would take turns on one core."""
    idle: list[Callable[[Any], Any]] = []

    def call(x: Any) -> Any:
        try:
            function = idle.pop()
        except IndexError:
            function = make()
        y = function(x)
        idle.append(function)
        return y

    return call


def _enough_memory(done: int) -> None:
    if done == OUT_OF_MEMORY:
        raise MemoryError("no memory is left for a tile of activations")
