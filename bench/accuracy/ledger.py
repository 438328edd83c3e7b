"""The results file: a line of JSON for each fit, added as it ends and reused by later runs."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from mlpcore.bench.accuracy.datasets import Dataset


@dataclass(frozen=True)
class Result:
    table: str
    digest: str
    task: str
    seed: int
    model: str
    version: str
    error: float
    seconds: float
    hardware: str


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+", encoding="utf-8") as file:  # An unwritable file fails now.
            file.seek(0)
            lines = file.readlines()
        self._ends_a_line = not lines or lines[-1].endswith("\n")
        self._results = []
        for number, line in enumerate(lines, 1):
            try:
                self._results += [Result(**json.loads(line))] if line.strip() else []
            except (ValueError, TypeError):
                raise ValueError(
                    f"line {number} of {path} is not a result: remove it, or name another file"
                ) from None

    def find(self, dataset: Dataset, seed: int, model: str, version: str) -> Result | None:
        wanted = dataset.digest, dataset.task, seed, model, version
        for result in reversed(self._results):
            if (result.digest, result.task, result.seed, result.model, result.version) == wanted:
                return result
        return None

    def add(self, result: Result) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(("" if self._ends_a_line else "\n") + json.dumps(asdict(result)) + "\n")
        self._ends_a_line = True
        self._results.append(result)
