"""Training is a generator of the runs that it needs, so that several models can share launches."""

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass
from typing import TypeVar

from mlpcore.backends import programs
from mlpcore.backends.bounded import BoundedDict
from mlpcore.backends.interrupts import interrupt_held

T = TypeVar("T")
_MOST_TEAMS = 16


@dataclass(slots=True)
class Run:
    frame: programs.Frame
    steps: int
    count: Callable[[], None] = lambda: None
    """Called just before the steps, since Ctrl-C or a teammate's callback may come right after."""
    count_matters: bool = False
    """Whether later steps depend on it, so that Ctrl-C must not come between it and the steps."""


Running = Generator[Run, None, T]


def _take(runs: Sequence[Run], take: Callable[[int], None]) -> None:
    with interrupt_held() if any(run.count_matters for run in runs) else nullcontext():
        for run in runs:
            run.count()
        take(runs[0].steps)


def alone(
    running: Running[T], around: Callable[[], AbstractContextManager[None]] = nullcontext
) -> T:
    """If entering `around` fails, that run does not count."""
    try:
        while True:
            run = next(running)
            with around():
                _take([run], run.frame.run)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        running.close()


def together(each: Sequence[Running[T]], ended: Callable[[T], None]) -> list[T]:
    """All take their next run in turn, and runs that are alike become one."""
    results: dict[int, T] = {}
    teams = BoundedDict[tuple[programs.Frame, ...], Callable[[int], None]](_MOST_TEAMS)
    with ExitStack() as stack:
        going = {i: stack.enter_context(closing(running)) for i, running in enumerate(each)}
        while going:
            alike: dict[Hashable, list[Run]] = defaultdict(list)
            for position, running in list(going.items()):
                try:
                    run = next(running)
                except StopIteration as end:
                    del going[position]
                    results[position] = end.value
                    ended(end.value)
                else:
                    alike[programs.team_key(run.frame), run.steps].append(run)
            for runs in alike.values():
                frames = tuple(run.frame for run in runs)
                teams[frames] = team = teams.pop(frames, None) or programs.team(frames)
                _take(runs, team)
    return [results[position] for position in range(len(each))]
