"""One way to run a graph, whichever device it is on and whether or not it is compiled."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, cast

from mlpcore.backends.cpu import bfloat16, few_rows, host, memory
from mlpcore.backends.cpu import program as cpu
from mlpcore.backends.dispatch import CPU, Array, Place
from mlpcore.backends.graph.interpreter import Interpreter
from mlpcore.backends.graph.nodes import Graph, Rows


@dataclass(frozen=True)
class Everywhere:
    """Compile for cards too, with products of this precision."""

    precision: str = "full"
    members: int = 1
    """How many frames will run together, at most."""
    is_asked_for: bool = True
    """If not, only cards of a tested design get kernels, and the others give no warning."""
    for_few_rows: bool = False
    """Whether most batches on the CPU will be small."""


Compiled = bool | Everywhere
"""True compiles for the CPU alone, and leaves cards to the interpreter."""


class Frame(Protocol):
    """A program with its matrices. One with a third, leading axis has an item for each step."""

    arrays: dict[str, Array]
    """The inputs and, after a run, the outputs."""

    def run(self, steps: int = 1) -> None: ...


class Program(Protocol):
    def bind(self, arrays: Mapping[str, Array], rows: Mapping[Rows, int]) -> Frame: ...


def allocate(place: Place, matrices: Sequence[tuple[int, int, str]]) -> list[Array]:
    """Zeroed matrices, of these rows, widths and dtypes, for programs to keep their state in."""
    if place is CPU:
        return list(memory.allocate(matrices))
    return [place.zeros((rows, width), dtype) for rows, width, dtype in matrices]


def build(
    graph: Graph,
    place: Place,
    compiled: Compiled,
    state: frozenset[str],
    in_place: frozenset[str] = frozenset(),
) -> Program:
    """The inputs named in `state` come from `allocate`. Outputs in `in_place` overwrite inputs."""
    if compiled and place is CPU:
        options = compiled if isinstance(compiled, Everywhere) else Everywhere()
        graph = bfloat16.at_precision(graph, options.precision, target := host.target())
        for_few_rows = options.for_few_rows and few_rows.is_worthwhile(graph, target)
        return cpu.Program(graph, state, in_place, for_few_rows)
    if isinstance(compiled, Everywhere) and _has_kernels(place, compiled):
        from mlpcore.backends.cuda import program as cuda

        return cuda.Program(graph, place, compiled.precision, in_place, compiled.members)
    return Interpreted(graph, place, in_place)


def team_key(frame: Frame) -> Hashable:
    """Equal for frames that can take their steps in the same launches."""
    return getattr(frame, "team_key", id(frame))


def team(frames: Sequence[Frame]) -> Callable[[int], None]:
    """What runs all of these frames, which have one `team_key`."""
    if len(frames) == 1:
        return frames[0].run
    from mlpcore.backends.cuda import program as cuda

    return cuda.Team(cast("Sequence[cuda.Frame]", frames)).run


def row_function(
    graph: Graph, place: Place, compiled: Compiled, state: Mapping[str, Array], axis: Rows
) -> Callable[[Array, int], Array]:
    """The graph's output "y" as a function of its input "x", which has its rows along `axis`.

    It also takes a number, which must change when the contents of `state` do.
    """
    if isinstance(compiled, Everywhere) and _has_kernels(place, compiled):
        from mlpcore.backends.cuda import calls
        from mlpcore.backends.cuda import program as cuda

        return calls.RowFunction(cuda.Program(graph, place, compiled.precision), state, axis)
    program = Interpreted(graph, place)

    def run(x: Array, version: int) -> Array:
        frame = program.bind({**state, "x": x}, {axis: x.shape[0]})
        frame.run()
        return frame.arrays["y"]

    return run


def _has_kernels(place: Place, compiled: Everywhere) -> bool:
    if not place.is_card:
        return False
    from mlpcore.backends.cuda import driver

    obstacle = driver.obstacle(place)
    if not compiled.is_asked_for:
        return not obstacle and driver.card_at(place.device.id).is_tested
    if obstacle:
        warnings.warn(f"{place.name} runs without generated kernels: {obstacle}", stacklevel=1)
    return not obstacle


class Interpreted:
    def __init__(self, graph: Graph, place: Place, in_place: frozenset[str] = frozenset()) -> None:
        self.place, self.in_place = place, in_place
        self.inputs = list(graph.inputs())
        # A result that is an input, or a view of one, would change under a later update.
        self.views = {
            name
            for name, n in graph.items()
            if n.op in ("input", "broadcast", "transpose", "stop_gradient", "constant", "array")
        }
        with place.current():
            self.interpreter = Interpreter(graph, place.xp, place.device)

    def bind(self, arrays: Mapping[str, Array], rows: Mapping[Rows, int]) -> Frame:
        return _InterpretedFrame(self, dict(arrays), rows)


class _InterpretedFrame:
    def __init__(
        self, program: Interpreted, arrays: dict[str, Array], rows: Mapping[Rows, int]
    ) -> None:
        self.program, self.arrays, self.rows = program, arrays, rows
        self._given = set(arrays)

    def run(self, steps: int = 1) -> None:
        program, arrays = self.program, self.arrays

        def current(name: str, step: int) -> Array:
            return arrays[name][step, ...] if arrays[name].ndim == 3 else arrays[name]

        with program.place.current():
            for step in range(steps):
                inputs = {name: current(name, step) for name in program.inputs}
                results = program.interpreter(inputs, self.rows)
                for name in program.views:
                    results[name] = program.place.xp.asarray(results[name], copy=True)
                for name, result in results.items():
                    if name not in self._given:
                        arrays[name] = result
                    elif arrays[name].ndim == 3:
                        arrays[name][step, ...] = result
                    else:
                        arrays[name][...] = result
