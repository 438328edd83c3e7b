"""Timing the contenders against each other: one process each, in turn, over several rounds."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict

from mlpcore.bench.contenders import Contender
from mlpcore.bench.hardware import child_environment
from mlpcore.bench.process import WorkerError, WorkerProcess
from mlpcore.bench.results import Measurement, Results
from mlpcore.bench.workloads import Case


class Race:
    """Holds the workers. Their versions, or why they could not start, go into `results`."""

    def __init__(self, results: Results, environment: dict[str, str]) -> None:
        self.results, self.environment = results, environment
        self.contenders: dict[str, Contender] = {}
        self.workers: dict[str, WorkerProcess] = {}

    def enter(self, contenders: Sequence[Contender]) -> None:
        """Start their processes side by side, and return once all are idle."""
        started = []
        for contender in contenders:
            if missing := contender.missing:
                self.results.absent[contender.name] = f"{' and '.join(missing)} not installed"
                continue
            worker = self.workers[contender.name] = WorkerProcess(self.environment)
            worker.send("load", asdict(contender), asdict(self.results.hardware))
            started.append(contender)
        for contender in started:
            try:
                version = self.workers[contender.name].receive()
            except WorkerError as error:
                self.results.absent[contender.name] = str(error)
                self.workers.pop(contender.name).close()
            else:
                self.results.versions[contender.packages[0]] = version
                self.contenders[contender.name] = contender

    def measure(
        self, case: Case, rounds: int, sample_seconds: float, show: Callable[[str], None]
    ) -> Measurement:
        """`show` is told what is about to happen, at moments when nothing is being timed."""
        self._restart_crashed()
        row = Measurement(case)
        samples: dict[str, list[float]] = {}
        for name in self._drawn(row):
            show(f"checking {name}")
            try:
                first_call = self.workers[name].ask("prepare", sample_seconds)
            except WorkerError as error:
                row.errors[name] = str(error)
                continue
            if first_call is not None:
                samples[name], row.first_call[name] = [], first_call

        for number in range(rounds):
            show(f"round {number + 1} of {rounds}")
            # Reversed every other round, so that none always follows the same library.
            for name in list(samples)[:: -1 if number % 2 else 1]:
                try:
                    samples[name].append(self.workers[name].ask("sample"))
                except WorkerError as error:
                    row.errors[name] = str(error)
                    del samples[name]

        for name, seconds in samples.items():
            if self.contenders[name].is_limit:
                row.limits[name] = [1 / each for each in seconds]
                del row.first_call[name]
            else:
                row.samples[name] = seconds
        return row

    def _drawn(self, row: Measurement) -> list[str]:
        """Those that take part in the case, once all have its data."""
        names = [name for name in self.workers if row.case.mode in self.contenders[name].modes]
        for name in names:
            self.workers[name].send("draw", asdict(row.case))
        for name in names:
            try:
                self.workers[name].receive()
            except WorkerError as error:
                row.errors[name] = str(error)
        return [name for name in names if name not in row.errors]

    def close(self) -> None:
        while self.workers:
            self.workers.popitem()[1].close()

    def _restart_crashed(self) -> None:
        crashed = [name for name, worker in self.workers.items() if not worker.alive]
        for name in crashed:
            self.workers.pop(name).close()
        self.enter([self.contenders[name] for name in crashed])


@contextmanager
def racing(results: Results, contenders: Sequence[Contender]) -> Iterator[Race]:
    """A race with an empty cache folder, so that the engine's first calls include compiling."""
    with (
        tempfile.TemporaryDirectory() as cache,
        closing(Race(results, child_environment(results.hardware, cache))) as race,
    ):
        race.enter(contenders)
        yield race
