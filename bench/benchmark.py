"""A whole benchmark run: every case in turn, with progress, each result kept as it comes."""

import platform
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from rich.console import Console

from mlpcore.bench import contenders, export, startup, tables, targets
from mlpcore.bench.options import Settings
from mlpcore.bench.race import racing
from mlpcore.bench.results import Results
from mlpcore.bench.workloads import Case

STARTUP_ROUNDS = 3


def run(
    settings: Settings,
    console: Console,
    progress: Console,
    report: Callable[[Results, Console], None] = tables.show,
) -> Results:
    """Measure, then print the tables: after Ctrl-C, those of the cases that were finished."""
    versions = {"python": platform.python_version(), "numpy": np.__version__}
    results = Results(settings.hardware, versions)
    total = len(settings.cases) + len(settings.startup_cases)
    try:
        # A slow spinner: redrawing takes time from the cores that are being measured.
        with progress.status("starting", refresh_per_second=0.5) as status:
            for done, line in enumerate(_measure(settings, results, status.update), 1):
                if settings.json:
                    export.write_json(results, settings.json)
                progress.print(f"[{done}/{total}] {line}", markup=False, soft_wrap=True)
    finally:
        console.print()
        report(results, console)
    if settings.plot and results.measurements:
        export.write_chart(results, settings.plot)
    return results


def _measure(settings: Settings, results: Results, show: Callable[[str], None]) -> Iterator[str]:
    """Add each result to `results`, and yield a line about it."""

    def show_stage(case: Case, stage: str) -> None:
        show(f"{case.label}: {stage}")

    with racing(results, _entrants(settings)) as race:
        for case in settings.cases:
            row = race.measure(
                case, settings.rounds, settings.sample_seconds, partial(show_stage, case)
            )
            results.measurements.append(row)
            verdict = targets.judge(results)[-1]
            line = f"{case.label}: {row.errors.get('mlpcore') or tables.duration(verdict.seconds)}"
            if verdict.speedup:
                line += f", {verdict.speedup:.2f}× the speed of {verdict.best_peer}"
            yield line

    for case in settings.startup_cases:
        show_stage(case, "fresh processes")
        first = startup.measure(case, settings.hardware, min(settings.rounds, STARTUP_ROUNDS))
        results.startups.append(first)
        yield f"{case.label}: first call {first.error or tables.duration(first.empty_cache)}"


def _entrants(settings: Settings) -> list[contenders.Contender]:
    peers = [contender for name in settings.peers for contender in contenders.PEERS[name]]
    limits = contenders.GPU_LIMITS if settings.hardware.is_gpu else contenders.CPU_LIMITS
    modes = {case.mode for case in settings.cases}
    return [each for each in (contenders.ENGINE, *peers, *limits) if modes.intersection(each.modes)]
