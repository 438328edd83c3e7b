"""The results as tables for a terminal."""

from collections.abc import Sequence
from statistics import median

from rich import box
from rich.console import Console
from rich.table import Table

from mlpcore.bench import avx2, targets
from mlpcore.bench.results import Measurement, Results, Startup
from mlpcore.bench.targets import Verdict

TITLES = {
    "inference": "Inference: time per call",
    "training": "Training: time per Adam step, over whole epochs",
    "steps": "Single steps: time per step and one-row call",
    "objectives": "Objectives: time per physics-informed step, or per update of an agent",
}


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size in (("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def show(results: Results, console: Console) -> None:
    judged = list(zip(results.measurements, targets.judge(results), strict=True))
    for mode, title in TITLES.items():
        if rows := [(row, verdict) for row, verdict in judged if row.case.mode == mode]:
            console.print(_verdicts(title, rows))
            console.print(_contenders([row for row, _ in rows]))
    if results.startups:
        console.print(_startups(results.startups))
    show_notes(results, console, [verdict for _, verdict in judged])


def show_notes(results: Results, console: Console, verdicts: Sequence[Verdict] = ()) -> None:
    for note in _notes_on(results, verdicts):
        console.print(note, markup=False, soft_wrap=True)


def new_table(title: str | None, *headers: str) -> Table:
    table = Table(
        title=title,
        title_justify="left",
        title_style="bold",
        box=box.SIMPLE_HEAD,
        padding=(0, 0, 0, 1),
    )
    for index, header in enumerate(headers):
        table.add_column(header, justify="right" if index else "left", overflow="fold")
    return table


def _mark(met: bool | None) -> str:
    return {True: "[green]met[/]", False: "[red]missed[/]", None: "-"}[met]


def comparison(verdict: Verdict) -> list[str]:
    """Cells for our time, the best peer and its time, their ratio and our share of the limit."""
    return [
        duration(verdict.seconds),
        verdict.best_peer or "-",
        duration(verdict.best_peer_seconds),
        f"{verdict.speedup:.2f}×" if verdict.speedup else "-",
        f"{verdict.share_of_limit:.0%}" if verdict.share_of_limit else "-",
    ]


def _verdicts(title: str, rows: Sequence[tuple[Measurement, Verdict]]) -> Table:
    headers = ("workload", "rows", "mlpcore", "best peer", "", "ratio", "limit", "target", "")
    table = new_table(title, *headers)
    for row, verdict in rows:
        table.add_row(
            row.case.workload.name,
            f"{row.case.rows:,}",
            *comparison(verdict),
            duration(verdict.target),
            _mark(verdict.met),
        )
    return table


def _contenders(rows: Sequence[Measurement]) -> Table:
    """Every contender's time, and below it the time to build and give a first answer."""
    table = new_table(None, "", *(row.case.workload.name for row in rows))
    names = dict.fromkeys(name for row in rows for name in (*row.samples, *row.errors))
    for name in names:
        cells = (
            "failed" if name in row.errors else duration(row.medians.get(name)) for row in rows
        )
        table.add_row(name, *cells)
        table.add_row(
            "  first call", *(duration(r.first_call.get(name)) for r in rows), style="dim"
        )
    return table


def _startups(startups: Sequence[Startup]) -> Table:
    def judged(seconds: float | None, target: float) -> tuple[str, str]:
        return duration(seconds), _mark(None if seconds is None else seconds <= target)

    title = "First call in a fresh process"
    table = new_table(title, "workload", "mode", "build", "empty cache", "", "disk cache", "")
    for startup in startups:
        target = targets.FIRST_CALL_SECONDS[startup.case.mode]
        table.add_row(
            startup.case.workload.name,
            startup.case.mode,
            duration(startup.built),
            *judged(startup.empty_cache, target),
            *judged(startup.disk_cache, target * targets.DISK_CACHE_SHARE),
        )
    if imports := [startup.imported for startup in startups if startup.imported]:
        seconds, mark = judged(median(imports), targets.IMPORT_SECONDS)
        table.caption, table.caption_justify = f"import mlpcore: {seconds}, {mark}", "left"
    return table


def _notes_on(results: Results, verdicts: Sequence[Verdict]) -> list[str]:
    notes = [f"{results.hardware.name}: {results.hardware.description}"]
    if results.hardware.held_to_avx2:
        timed = dict.fromkeys(name for row in results.measurements for name in row.samples)
        notes.append(avx2.note(timed))
    if results.hardware.is_gpu:
        notes.append(f"Precision: {results.hardware.precision}")
    if rates := [rate for row in results.measurements for rate in row.limits.get("memory", ())]:
        notes.append(f"Memory limit: {median(rates) / 1e9:,.0f} GB/s, read and written")
    if limits := [verdict.limit / 1e9 for verdict in verdicts if verdict.limit]:
        notes.append(
            f"Multiply-add limit: {median(limits):,.0f} GFLOP/s"
            f" ({min(limits):,.0f} to {max(limits):,.0f} over the run)"
        )
    notes.append(", ".join(f"{name} {version}" for name, version in results.versions.items()))
    notes += [f"Left out {name}: {reason}" for name, reason in results.absent.items()]
    if needed := sorted({name.removesuffix("-1") for v in verdicts for name in v.peers_needed}):
        notes.append(f"A target counts only with these in the run too: {', '.join(needed)}")
    for row in results.measurements:
        notes += [f"{name} failed on {row.case.label}: {why}" for name, why in row.errors.items()]
    notes += [f"Start-up failed on {s.case.label}: {s.error}" for s in results.startups if s.error]
    return notes
