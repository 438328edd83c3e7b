"""A sweep's results: the worst ratios first, then their geometric mean against its target."""

from collections.abc import Sequence
from itertools import groupby
from statistics import geometric_mean

from rich.console import Console
from rich.table import Table

from mlpcore.bench import tables, targets
from mlpcore.bench.results import Measurement, Results
from mlpcore.bench.targets import TIE, Verdict

MEAN_SPEEDUP = {"inference": 1.7, "training": 2.0}
_REQUIRED = {"inference": ("onnxruntime", "jax", "torch"), "training": ("jax", "torch")}

Judged = Sequence[tuple[Measurement, Verdict]]


def show(results: Results, console: Console) -> None:
    judged = list(zip(results.measurements, targets.judge(results), strict=True))
    judged.sort(key=lambda pair: pair[1].speedup or 0)
    for mode in MEAN_SPEEDUP:
        if rows := [(row, verdict) for row, verdict in judged if row.case.mode == mode]:
            console.print(_table(tables.TITLES[mode], rows))
            console.print(f"{summary(mode, rows)}\n", markup=False, soft_wrap=True)
    tables.show_notes(results, console)


def summary(mode: str, rows: Judged) -> str:
    ratios = [verdict.speedup for _, verdict in rows if verdict.speedup]
    if not ratios:
        return f"No {mode} workload was timed beside a peer."
    mean, slower = geometric_mean(ratios), sum(ratio * TIE < 1 for ratio in ratios)
    # A peer may lack one workload, as ONNX Runtime lacks some operators in float64.
    ran = {name for row, _ in rows for name in row.samples}
    if absent := [name for name in _REQUIRED[mode] if name not in ran]:
        outcome = f"counts only with {', '.join(absent)} in the run"
    elif mean >= MEAN_SPEEDUP[mode] and not slower and len(ratios) == len(rows):
        outcome = "met"
    else:
        outcome = "missed"
    return (
        f"Geometric mean {mean:.2f}× over {len(ratios)} of {len(rows)} workloads, "
        f"{slower} slower than a peer. Target {MEAN_SPEEDUP[mode]:g}× and none slower: {outcome}"
    )


def _table(title: str, rows: Judged) -> Table:
    network = ("workload", "widths", "block", "dtype", "rows")
    table = tables.new_table(title, *network, "mlpcore", "best peer", "", "ratio", "limit")
    for row, verdict in rows:
        workload = row.case.workload
        block = " ".join(filter(None, (workload.norm, workload.activation)))
        table.add_row(
            workload.name,
            _brief(workload.widths),
            block if len(workload.widths) > 2 else "-",
            workload.dtype,
            f"{row.case.rows:,}",
            *tables.comparison(verdict),
        )
    return table


def _brief(widths: Sequence[int]) -> str:
    runs = [(width, len(list(run))) for width, run in groupby(widths)]
    return " ".join(f"{width}×{count}" if count > 1 else str(width) for width, count in runs)
