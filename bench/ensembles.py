"""`mlpcore bench --ensembles`: training many networks of one shape, beside JAX."""

from argparse import Namespace
from dataclasses import replace

from rich.console import Console

from mlpcore.bench import options, tables
from mlpcore.bench.contenders import Contender
from mlpcore.bench.hardware import Hardware
from mlpcore.bench.options import Settings
from mlpcore.bench.race import racing
from mlpcore.bench.results import Results

_WORKLOADS = ("default", "field")
_ENGINE = Contender("mlpcore", "engine_ensemble", ("mlpcore",))
_JAX = Contender("jax", "jax_ensemble", ("jax",))
# Long enough for several epochs of every member.
_SAMPLE_SECONDS = 1.0


def members(hardware: Hardware) -> int:
    return 64 if hardware.is_gpu else 32


def settings(arguments: Namespace) -> Settings:
    chosen = arguments.workloads or (None if arguments.widths else _WORKLOADS)
    found = options.settings(
        Namespace(**vars(arguments) | {"mode": ["training"], "workloads": chosen})
    )
    return replace(found, cases=[c for c in found.cases if c.rows == c.workload.batch_size])


def run(settings: Settings, console: Console, progress: Console) -> Results:
    results = Results(settings.hardware)
    with (
        progress.status("starting", refresh_per_second=0.5) as status,
        racing(results, [_ENGINE, _JAX] if "jax" in settings.peers else [_ENGINE]) as race,
    ):
        for case in settings.cases:
            row = race.measure(case, settings.rounds, _SAMPLE_SECONDS, status.update)
            results.measurements.append(row)
    show(results, console)
    return results


def show(results: Results, console: Console) -> None:
    title = f"Time for a step of all {members(results.hardware)} members"
    table = tables.new_table(title, "workload", "rows", "mlpcore", "jax", "ratio")
    for row in results.measurements:
        ours, theirs = row.medians.get("mlpcore"), row.medians.get("jax")
        times = tables.duration(ours), tables.duration(theirs)
        ratio = f"{theirs / ours:.2f}×" if ours and theirs else "-"
        table.add_row(row.case.workload.name, f"{row.case.rows:,}", *times, ratio)
    console.print(table)
    tables.show_notes(results, console)
