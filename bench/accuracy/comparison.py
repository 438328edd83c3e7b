"""A whole comparison: split by split, so that an interrupted one still has whole splits."""

from argparse import Namespace
from itertools import product

from rich.console import Console

from mlpcore.bench import hardware, options
from mlpcore.bench.accuracy import datasets, report, trial
from mlpcore.bench.accuracy.datasets import Dataset
from mlpcore.bench.accuracy.ledger import Ledger, Result
from mlpcore.bench.accuracy.models import MODELS
from mlpcore.bench.process import WorkerError


def run(arguments: Namespace, console: Console, progress: Console) -> int:
    """Returns the command's exit status, which is 1 if a fit failed."""
    if arguments.splits < 1:
        raise ValueError(f"--splits must be at least 1, not {arguments.splits}")
    files = datasets.files_in(arguments.tables)
    names = options.known_names("table", arguments.only, files) if arguments.only else files
    tables = sorted((datasets.describe(name, files[name]) for name in names), key=lambda t: t.rows)
    versions = _installed(arguments.models, progress)
    ledger, cpu = Ledger(arguments.results), hardware.find("cpu")

    def fit(table: Dataset, seed: int, model: str) -> Result:
        error, seconds = trial.run(model, table, seed, cpu)
        key = table.name, table.digest, table.task, seed, model, versions[model]
        ledger.add(result := Result(*key, error, seconds, cpu.description))
        return result

    fits = list(product(range(arguments.splits), tables, versions))
    results: report.Results = {}
    try:
        for number, (seed, table, model) in enumerate(fits, 1):
            kept = ledger.find(table, seed, model, versions[model])
            try:
                result = results[table.name, seed, model] = kept or fit(table, seed, model)
                outcome = f"error {result.error:.5g} in {result.seconds:.1f} s"
            except WorkerError as error:
                outcome = f"failed: {error}"
            line = f"[{number}/{len(fits)}] {table.name}, split {seed}, {model}: {outcome}"
            progress.print(line + (" (kept)" if kept else ""), markup=False, soft_wrap=True)
    finally:
        console.print()
        report.show(results, console)
    return 0 if len(results) == len(fits) else 1


def _installed(asked: list[str] | None, progress: Console) -> dict[str, str]:
    """The version of each model that takes part."""
    versions = {}
    for name in options.known_names("model", asked or MODELS, MODELS):
        if version := MODELS[name].version():
            versions[name] = version
        elif asked:
            raise ValueError(f"{name} is not installed: pip install {MODELS[name].module}")
        else:
            progress.print(f"Left out {name}: pip install {MODELS[name].module}")
    return versions
