"""The text of one Triton kernel. It holds numbers and our own words, and never a user's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from mlpcore.backends.cuda.plan import STEP
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Axis, Node, Rows

NAME = "kernel"
STEP_COUNTER = prim.input_(STEP, (1, 1), "int64")


@dataclass(frozen=True)
class Memory:
    """Which values the caller sees, by name."""

    outputs: Mapping[Node, str]
    in_place: frozenset[str]
    sequences: frozenset[str]

    def name(self, n: Node) -> str | None:
        return n.attr if n.op == "input" else self.outputs.get(n)

    def location(self, n: Node) -> str | Node:
        """Equal for an input and the output that overwrites it."""
        name = self.name(n)
        return n if name is None else name


class Source:
    """Its parameters are the matrices and the counts that were asked for, in that order."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.matrices: list[Node] = []
        self.counts: dict[Rows | Node, str] = {}
        """The length of an axis, or how many results a partial reduction left."""
        self._pointers: dict[str | Node, str] = {}
        self._opening: list[str] = []
        self._lines: list[str] = []
        self._depth = 0

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def let(self, expression: str) -> str:
        name = f"v{len(self._lines)}"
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
        name = f"i{len(self._lines)}"
        with self.indented(f"for {name} in range({start}, {stop}, {step})"):
            yield name

    def count(self, what: Axis | Node) -> str:
        if isinstance(what, int):
            return str(what)
        return self.counts.setdefault(what, f"n{len(self.counts)}")

    def pointer(self, n: Node) -> str:
        """To the start of a matrix; in a sequence, of the present step's."""
        location = self.memory.location(n)
        if location not in self._pointers:
            name = self._pointers[location] = f"p{len(self.matrices)}"
            self.matrices.append(n)
            if location in self.memory.sequences:
                step = f"tl.load({self.pointer(STEP_COUNTER)})"
                self._opening.append(f"{name} += {step} * {self.count(n.rows)} * {n.width}")
        return self._pointers[location]

    @property
    def text(self) -> str:
        parameters = ", ".join([*self._pointers.values(), *self.counts.values()])
        body = "".join(f"    {line}\n" for line in (*self._opening, *self._lines))
        return f"def {NAME}({parameters}):\n{body}"
