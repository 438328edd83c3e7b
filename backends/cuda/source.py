"""The text of one Triton kernel. It holds numbers and our own words, and never a user's."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from mlpcore.backends.cuda.plan import ALIGNMENT, STEP, is_aligned, stored_as
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Axis, Node, Rows
from mlpcore.backends.graph.schedule import Kernel

NAME = "kernel"
STEP_COUNTER = prim.input_(STEP, (1, 1), "int64")
Location = str | Node


@dataclass(frozen=True)
class Memory:
    """Which values the caller sees, by name."""

    outputs: Mapping[Node, str]
    in_place: frozenset[str]
    sequences: frozenset[str]
    _touched: dict[Kernel, tuple[set[Location], set[Location]]] = field(default_factory=dict)

    @property
    def updates(self) -> bool:
        """Whether the program is a training step."""
        return bool(self.in_place - {STEP})

    def name(self, n: Node) -> str | None:
        return n.attr if n.op == "input" else self.outputs.get(n)

    def pitch(self, n: Node) -> int:
        """From row to row. Our own are padded with zeros, so that any width is read in vectors."""
        if n.width <= 2 or n.op == "array" or self.name(n) is not None:
            return n.width
        lanes = ALIGNMENT // stored_as(n.dtype).itemsize
        return -(-n.width // lanes) * lanes

    def location(self, n: Node) -> Location:
        """Equal for an input and the output that overwrites it."""
        name = self.name(n)
        return n if name is None else name

    def must_follow(self, later: Iterable[Kernel], earlier: Iterable[Kernel]) -> bool:
        """Whether one of them writes what the other reads."""
        before = [self._reads_and_writes(kernel) for kernel in earlier]
        return any(
            reads & written or writes & read
            for reads, writes in map(self._reads_and_writes, later)
            for read, written in before
        )

    def _reads_and_writes(self, kernel: Kernel) -> tuple[set[Location], set[Location]]:
        if kernel not in self._touched:
            reads, writes = (set(map(self.location, ns)) for ns in (kernel.reads(), kernel.stores))
            if not self.sequences.isdisjoint(reads | writes):
                reads.add(STEP)
            self._touched[kernel] = reads, writes
        return self._touched[kernel]


class Source:
    """Its parameters are the matrices and the counts that were asked for, in that order.

    For a team, one table replaces the matrices: a row of the members' addresses for each.
    """

    def __init__(self, memory: Memory, for_team: bool) -> None:
        self.memory, self.for_team = memory, for_team
        self.matrices: list[Node] = []
        self.counts: dict[Rows | Node, str] = {}
        """The length of an axis, or how many results a partial reduction left."""
        self._positions: dict[Location, int] = {}
        self._pointers: dict[Location, str] = {}
        self._lines: list[str] = []
        self._opening: list[str] = []
        self._finished: list[str] = []
        self._opening_depth = self._depth = 0
        self._numbers = count()

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def let(self, expression: str) -> str:
        name = f"v{next(self._numbers)}"
        self.line(f"{name} = {expression}")
        return name

    @contextmanager
    def indented(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    @contextmanager
    def loop(self, start: str | int, stop: str | int, step: int) -> Iterator[str]:
        name = f"i{next(self._numbers)}"
        with self.indented(f"for {name} in range({start}, {stop}, {step})"):
            yield name

    def count(self, what: Axis | Node) -> str:
        if isinstance(what, int):
            return str(what)
        return self.counts.setdefault(what, f"n{len(self.counts)}")

    def begin_part(self) -> None:
        """Its addresses are worked out here, outside any loop, and by its own blocks alone."""
        self._finished += self._opening + self._lines
        self._opening, self._lines, self._pointers, self._opening_depth = [], [], {}, self._depth

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Write at the start of the part, where no loop repeats a line or hides its name."""
        usual = self._lines, self._depth
        self._lines, self._depth = self._opening, self._opening_depth
        yield
        self._lines, self._depth = usual

    def pointer(self, n: Node) -> str:
        """To the start of a matrix; in a sequence, of the present step's."""
        location = self.memory.location(n)
        if location not in self._pointers:
            start = self._start_of(n, location)
            if location in self.memory.sequences:
                step = f"tl.load({self.pointer(STEP_COUNTER)})"
                start = f"{start} + {step} * {self.count(n.rows)} * {n.width}"
            with self.opening():
                self._pointers[location] = self.let(start)
        return self._pointers[location]

    def _start_of(self, n: Node, location: Location) -> str:
        position = self._positions.setdefault(location, len(self.matrices))
        if position == len(self.matrices):
            self.matrices.append(n)
        if not self.for_team:
            return f"p{position}"
        address = f"tl.load(table + {position} * tl.num_programs(1) + tl.program_id(1))"
        start = f"{address}.to(tl.pointer_type(tl.{'uint8' if n.dtype == 'bool' else n.dtype}))"
        return f"tl.multiple_of({start}, {ALIGNMENT})" if self._is_aligned(n) else start

    def _is_aligned(self, n: Node) -> bool:
        return is_aligned(self.memory.pitch(n), n.dtype)

    @property
    def pointer_parameters(self) -> tuple[tuple[str, bool], ...]:
        """The dtype of each, and whether it is aligned."""
        if self.for_team:
            return (("int64", False),)
        return tuple((n.dtype, self._is_aligned(n)) for n in self.matrices)

    @property
    def text(self) -> str:
        pointers = ["table"] if self.for_team else [f"p{i}" for i in range(len(self.matrices))]
        body = "".join(f"    {line}\n" for line in self._finished + self._opening + self._lines)
        return f"def {NAME}({', '.join([*pointers, *self.counts.values()])}):\n{body}"
