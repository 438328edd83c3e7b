"""The results as files: JSON and a chart."""

import json
from dataclasses import asdict
from pathlib import Path

from mlpcore.bench import targets
from mlpcore.bench.results import Results
from mlpcore.bench.tables import TITLES


def write_json(results: Results, path: Path) -> None:
    """Replace the file in one move, so that a run killed at any moment leaves valid JSON."""
    document = asdict(results)
    rows = zip(document["measurements"], results.measurements, targets.judge(results), strict=True)
    for entry, row, verdict in rows:
        entry |= {"operations": row.case.operations, "medians": row.medians}
        entry["verdict"] = asdict(verdict)
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(document, indent=1) + "\n")
    partial.replace(path)


def write_chart(results: Results, path: Path) -> None:
    """For each mode, bars of every contender's speed as a multiple of the best peer's."""
    from matplotlib.figure import Figure

    modes = list(dict.fromkeys(row.case.mode for row in results.measurements))
    names = list(dict.fromkeys(name for row in results.measurements for name in row.samples))
    figure = Figure(figsize=(10, 1 + 3 * len(modes)), layout="constrained")
    figure.suptitle(results.hardware.description)
    legend = {}
    for index, mode in enumerate(modes):
        axes = figure.add_subplot(len(modes), 1, index + 1)
        rows = [row for row in results.measurements if row.case.mode == mode and row.samples]
        for position, row in enumerate(rows):
            times = row.medians
            peers = [seconds for name, seconds in times.items() if name != "mlpcore"]
            best = min(peers or times.values())
            width = 0.8 / len(times)
            for slot, (name, seconds) in enumerate(times.items()):
                left = position - 0.4 + slot * width
                color = f"C{names.index(name)}"
                legend[name] = axes.bar(left, best / seconds, width, color=color, align="edge")
                if name == "mlpcore":
                    axes.bar_label(legend[name], fmt="%.2f×")
        labels = [f"{row.case.workload.name}\nrows: {row.case.rows:,}" for row in rows]
        axes.set_xticks(range(len(rows)), labels)
        axes.axhline(1, color="black", linewidth=0.6)
        axes.margins(y=0.12)
        axes.set(title=TITLES[mode].partition(":")[0], ylabel="speed / best peer's")
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=8)
    figure.savefig(path, dpi=130)
