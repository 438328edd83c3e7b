"""The process in which one contender lives. It answers one line of JSON to each that it reads."""

import json
import os
import signal
import sys
import time
from dataclasses import replace
from importlib import import_module
from typing import Any

from mlpcore.bench import timing
from mlpcore.bench.checks import WrongAnswer, check
from mlpcore.bench.contenders import Contender
from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job, Unsupported
from mlpcore.bench.objectives.checks import check_first_step
from mlpcore.bench.objectives.problem import ObjectiveProblem
from mlpcore.bench.objectives.workloads import MODE as OBJECTIVES
from mlpcore.bench.objectives.workloads import ObjectiveCase
from mlpcore.bench.problem import Problem
from mlpcore.bench.workloads import Case, Workload


class Worker:
    """Its methods are the requests, in the order in which they come."""

    job: Job

    def load(self, contender: dict[str, Any], hardware: dict[str, Any]) -> str:
        """Import the library and return its version."""
        self.contender, self.hardware = Contender(**contender), Hardware(**hardware)
        self.module = import_module(f"mlpcore.bench.contenders.{self.contender.module}")
        on_gpu = self.hardware.is_gpu
        self.stopwatch = timing.on_card(self.hardware.card) if on_gpu else timing.on_host
        return str(import_module(self.contender.packages[0]).__version__)

    def draw(self, case: dict[str, Any]) -> None:
        """Make a case's data, which all workers can do at once."""
        workload = Workload(**case.pop("workload"))
        if case["mode"] == OBJECTIVES and not self.contender.is_limit:
            self.problem: Problem | ObjectiveCase = ObjectiveCase(workload, **case)
            return
        self.problem = Problem(Case(workload, **case))
        if not self.contender.is_limit:
            self.problem.draw()

    def prepare(self, sample_seconds: float) -> float | None:
        """Build, check and calibrate. Return the time to the first answer; None if unsupported."""
        if isinstance(problem := self.problem, ObjectiveCase):
            return self._prepare_objective(problem, sample_seconds)
        self.job = Job(lambda count: None)  # Frees the last case's memory.
        start = time.perf_counter()
        try:
            self.job = self.module.prepare(problem, self.hardware, **self.contender.options)
        except Unsupported:
            return None
        output = self.job.run(1)
        first_call = time.perf_counter() - start
        if not self.contender.is_limit:
            check(problem, self.job, output, self.hardware.precision)
            timing.settle()  # The check's own BLAS threads would skew the calibration.
        self.count = timing.calibrate(self.job.run, sample_seconds, self.stopwatch)
        return first_call

    def _prepare_objective(self, case: ObjectiveCase, sample_seconds: float) -> float | None:
        """An epoch of one step is built for the check, and gives the time to the first answer."""
        module = import_module(f"mlpcore.bench.objectives.{self.contender.module}")
        one_step, options = ObjectiveProblem(replace(case, steps=1)), self.contender.options
        start = time.perf_counter()
        try:
            self.job = module.prepare(one_step, self.hardware, **options)
        except Unsupported:
            return None
        self.job.run(1)
        first_call = time.perf_counter() - start
        check_first_step(one_step, self.job.weights())
        self.job = module.prepare(ObjectiveProblem(case), self.hardware, **options)
        self.job.run(1)
        timing.settle()
        self.count = timing.calibrate(self.job.run, sample_seconds, self.stopwatch)
        return first_call

    def sample(self) -> float:
        """Seconds per call or step; for a limit, per operation or byte."""
        return timing.sample(self.job.run, self.count, self.stopwatch) / self.job.units


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C and ends us.
    # Libraries print, also from native code, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    worker = Worker()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            reply = {"result": getattr(worker, method)(*arguments)}
        except WrongAnswer as error:
            reply = {"error": f"wrong answer: {error}"}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"}
        timing.settle()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve()
