"""Several ranks on mpi4py: how they exchange values, share cores, and fail without hanging."""

from __future__ import annotations

import functools
import math
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from mlpcore.backends import lockstep, programs
from mlpcore.backends.cpu import host
from mlpcore.backends.cpu.sharing import threads_limited
from mlpcore.backends.dispatch import Place
from mlpcore.backends.graph.nodes import Graph
from mlpcore.extras import optional
from mlpcore.training.ranks import Ranks

T = TypeVar("T")
# An error of one of these kinds has that kind on the other ranks too.
_KINDS = (ValueError, TypeError, OSError, MemoryError, KeyboardInterrupt)
_QUIET_SECONDS = 60.0  # of waiting for the other ranks to call `fit`
_FORWARDING_SECONDS = 0.5  # for `mpiexec` to pass on what was printed, which an abort discards
_interrupted = threading.Event()


class MPIRanks(Ranks):
    """The ranks of one `fit`. Outside a step, all their meetings are calls of `gather`. So a rank
    that fails can join the next one, whichever that is, with its error in place of a value."""

    def __init__(self, comm: Any) -> None:
        self._mpi = optional("mpi4py.MPI", "mpi")
        if not isinstance(comm, self._mpi.Intracomm) or not comm:
            raise TypeError(
                "comm must be an mpi4py intracommunicator that holds this process, "
                f"such as MPI.COMM_WORLD, not {comm!r:.60}"
            )
        self._comm, self.rank, self.size, self.key = comm, comm.rank, comm.size, id(comm)
        self._all_failed = False

    @contextmanager
    def working(self) -> Iterator[None]:
        _abort_on_uncaught_errors()
        with self._or_abort():
            self._await_others()
        with _interrupts_held():
            try:
                threads = self._share_of_cores()
                with threads_limited(threads), threadpool_limits(threads, "blas"):
                    yield
                self.gather(None)
            except BaseException as error:
                if not self._all_failed:
                    kind = next((k for k in _KINDS if isinstance(error, k)), RuntimeError)
                    text = f"rank {self.rank} failed with {type(error).__name__}: {error}"
                    self._comm.allgather((kind(text), None))
                raise

    def gather(self, value: T) -> list[T]:
        interrupt = KeyboardInterrupt(f"on rank {self.rank}") if _interrupted.is_set() else None
        with self._or_abort():
            errors, values = zip(*self._comm.allgather((interrupt, value)), strict=True)
            for error in filter(None, errors):
                self._all_failed = True
                raise error
        return list(values)

    def build(
        self,
        graph: Graph,
        place: Place,
        compiled: programs.Compiled,
        state: frozenset[str],
        in_place: frozenset[str] = frozenset(),
    ) -> programs.Program:
        return lockstep.Program(self.combine, graph, place, compiled, state, in_place)

    @contextmanager
    def in_step(self) -> Iterator[None]:
        with self._or_abort():
            self.gather(None)
            yield

    def combine(self, op: str, values: NDArray[Any]) -> None:
        if op == "sum":
            self._comm.Allreduce(self._mpi.IN_PLACE, values)
            return
        # MPI's own maximum leaves NaN undefined, so ranks could get different answers.
        everyones = np.empty((self.size, len(values)), values.dtype)
        self._comm.Allgather(values, everyones)
        everyones.max(axis=0, out=values)

    @contextmanager
    def _or_abort(self) -> Iterator[None]:
        """Around work in which the others may be waiting for a sum, and can hear nothing else."""
        try:
            yield
        except BaseException:
            if not self._all_failed:
                self._abort()
            raise

    def _abort(self) -> None:
        try:
            traceback.print_exc()
            print(f"rank {self.rank} failed, and ends the job", file=sys.stderr, flush=True)
            time.sleep(_FORWARDING_SECONDS)
        finally:  # also if the output is closed, or Ctrl-C comes again
            self._comm.Abort(1)
            os._exit(1)  # MPICH's abort returns, and the script would go on until it is killed

    def _await_others(self) -> None:
        """MPI cannot tell a rank that is leaving from one that is slow, so the user must judge."""
        arrived = self._comm.Ibarrier()
        notice_at = time.monotonic() + _QUIET_SECONDS
        while not arrived.Test():
            if time.monotonic() >= notice_at:
                notice_at = math.inf
                print(
                    f"rank {self.rank} is still waiting for the other ranks to call fit. If one "
                    "has left the script, end the job with Ctrl-C. Started with "
                    "`python -m mpi4py`, a job ends by itself when a rank fails.",
                    file=sys.stderr,
                    flush=True,
                )
            time.sleep(0.001)  # unlike a wait inside MPI, this hears Ctrl-C

    def _share_of_cores(self) -> int:
        machine = self._mpi.Get_processor_name()
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        everyones = self.gather((machine, cores))
        sharers = sum(name == machine and bool(cores & theirs) for name, theirs in everyones)
        return max(1, min(host.thread_count(), host.core_count() // sharers))


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A first Ctrl-C waits for the next `gather`, which raises it on all ranks between steps."""
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def hold(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _interrupted.set()

    signal.signal(signal.SIGINT, hold)
    try:
        yield
        if _interrupted.is_set():  # it came after the last `gather`
            raise KeyboardInterrupt
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _interrupted.clear()


@functools.cache
def _abort_on_uncaught_errors() -> None:
    """Otherwise a rank that fails between two fits waits, on its way out, for those in the next."""
    usual = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        optional("mpi4py.run", "mpi").set_abort_status(1)
        usual(kind, error, trace)

    sys.excepthook = hook
