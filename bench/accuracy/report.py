"""The errors and fit times of a comparison, and their ratios."""

from collections.abc import Sequence
from statistics import geometric_mean, mean

from rich.console import Console
from rich.markup import escape

from mlpcore.bench import tables
from mlpcore.bench.accuracy.ledger import Result
from mlpcore.bench.accuracy.models import ENGINE

Results = dict[tuple[str, int, str], Result]
"""By table, seed and model."""

_MEASURES = {"error": "Test error: error rate or RMSE", "seconds": "Seconds to fit"}


def means(results: Results, table: str, models: Sequence[str], measure: str) -> list[float]:
    """Each model's mean over the splits that all of them have finished; empty without any."""
    seeds = _shared_seeds(results, table, models)
    return [
        mean(getattr(results[table, seed, model], measure) for seed in seeds)
        for model in models
        if seeds
    ]


def ratio(results: Results, peer: str, measure: str) -> tuple[float, int] | None:
    """The geometric mean of ours over the peer's, and its number of tables: those without a 0."""
    pairs = [means(results, table, (ENGINE, peer), measure) for table in _tables(results)]
    ratios = [pair[0] / pair[1] for pair in pairs if pair and all(pair)]
    return (geometric_mean(ratios), len(ratios)) if ratios else None


def show(results: Results, console: Console) -> None:
    models = list(dict.fromkeys(model for _, _, model in results))
    for measure, title in _MEASURES.items():
        grid = tables.new_table(title, "table", "splits", *models)
        for table in _tables(results):
            present = [m for m in models if _shared_seeds(results, table, [m])]
            found = dict(zip(present, means(results, table, present, measure), strict=False))
            cells = (f"{found[model]:.5g}" if model in found else "-" for model in models)
            grid.add_row(escape(table), str(len(_shared_seeds(results, table, present))), *cells)
        console.print(grid)
    for peer in (model for model in models if model != ENGINE):
        for measure in _MEASURES:
            if overall := ratio(results, peer, measure):
                value, count = overall
                console.print(
                    f"{ENGINE} / {peer}, {measure}: {value:.3f}"
                    f" (geometric mean of {count} table{'s' * (count > 1)})"
                )
    # Times that were kept from another machine must not pass for this one's.
    for note in dict.fromkeys(f"{r.model} {r.version} on {r.hardware}" for r in results.values()):
        console.print(note, markup=False, soft_wrap=True)


def _tables(results: Results) -> list[str]:
    return list(dict.fromkeys(table for table, _, _ in results))


def _shared_seeds(results: Results, table: str, models: Sequence[str]) -> list[int]:
    seeds = sorted({seed for _, seed, _ in results})
    return [seed for seed in seeds if all((table, seed, model) in results for model in models)]
