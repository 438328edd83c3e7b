"""Finds by trial how many threads take a training step soonest. Their number changes no bit.

Where cores share no cache, weights travel between them at each step, and one thread can be three
times as fast as two. Under a hypervisor, which cores do so changes from minute to minute.
"""

import math
import operator
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from mlpcore.backends.cpu.threads import MOST_THREADS

# In seconds: each third of a trial, and the step that surely repays every thread.
_SAMPLE, _LONG_STEP = 0.0005, 0.002
_LEAST_REST, _MOST_REST = 0.005, 1.0
_MOST_LOST = 0.01
"""The share of the time that trials may waste."""
_TIE = 1.01
_PHASES = "before", "usual", "settling", "tried", "after"


class Pace:
    """A trial times some steps as they are, lets another count of threads settle, and times that.

    If several Python threads use one, only its choices suffer.
    """

    def __init__(
        self, available: Callable[[], int], clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self._available, self._clock = available, clock
        self._best = self._rival = MOST_THREADS
        self._tries_fewer = False
        self._begin(length=1, rest=1)

    def _begin(self, length: int, rest: int) -> None:
        self._length, self._at, self._seconds = length, -rest, dict.fromkeys(_PHASES, 0.0)

    def run(self, execute: Callable[[int, int], int], steps: int) -> int:
        """`execute` takes steps and threads, and gives a status. This gives the lowest."""
        start, length = self._at, self._length
        if (stop := start + steps) <= 0 or not steps:
            self._at = stop
            return execute(steps, self._best)
        edges = [start, *(min(stop, max(start, i * length)) for i in range(4)), stop]
        counts = zip(_PHASES, pairwise(edges), strict=True)
        taken = {phase: last - first for phase, (first, last) in counts if last > first}
        calls: list[Callable[[], float]] = [self._clock]
        for phase, count in taken.items():
            threads = self._rival if phase in ("settling", "tried") else self._best
            calls += [partial(execute, count, threads), self._clock]
        # One call that loops in C, where Ctrl-C cannot leave some of the steps untaken.
        results = list(map(operator.call, calls))
        times, statuses, seconds = results[::2], results[1::2], self._seconds
        for phase, (began, ended) in zip(taken, pairwise(times), strict=True):
            seconds[phase] += ended - began
        self._at = stop
        if stop >= 3 * length:
            self._judge(length, seconds["usual"], seconds["settling"], seconds["tried"])
        return int(min(statuses))

    def _judge(self, length: int, usual: float, settling: float, tried: float) -> None:
        # A tie goes to fewer threads, or idle ones would hide the gain of halving again.
        if tried < usual * (_TIE if self._rival < self._best else 1 / _TIE):
            self._best, usual, rest = self._rival, tried, _LEAST_REST
        else:
            lost = 2 * settling + tried - 3 * usual  # the old count must settle again too
            rest = min(_MOST_REST, max(_LEAST_REST, lost / _MOST_LOST))
        step = usual / length or _LONG_STEP
        self._rival = self._next_rival(step)
        self._begin(max(2, math.ceil(_SAMPLE / step)), math.ceil(rest / step))

    def _next_rival(self, step: float) -> int:
        """Half as many threads and twice as many take turns."""
        most = self._available()
        now = min(self._best, most)
        self._tries_fewer = now == most or not self._tries_fewer
        if self._tries_fewer and now > 1 and step < _LONG_STEP:
            return now // 2
        return 2 * now if 2 * now < most else MOST_THREADS
