"""A folder of CSV files, and the splits of each. The target is the last column."""

import gzip
import hashlib
import json
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

TASKS = ("classification", "regression")
TEST_SHARE = 0.2
# Whole numbers with no more values than this are taken for labels.
_MOST_CLASSES = 20
_NUMBER = r" *[-+]?([1-9][0-9]{0,2}(,[0-9]{3})+|[0-9]+)(\.[0-9]+)? *"


@dataclass(frozen=True)
class Dataset:
    name: str
    path: str
    task: str
    rows: int
    digest: str
    """Of the content, so that a result outlives a new name or compression, but not an edit."""

    def split(self, seed: int) -> tuple[Any, Any, Any, Any]:
        """The training columns and target, then those for the test."""
        frame = _parse(_content(Path(self.path)))
        order = np.random.default_rng(seed).permutation(len(frame))
        test, train = (
            frame.iloc[rows].reset_index(drop=True)
            for rows in np.split(order, [round(TEST_SHARE * len(frame))])
        )
        return train.iloc[:, :-1], train.iloc[:, -1], test.iloc[:, :-1], test.iloc[:, -1]

    def error(self, predicted: Any, truth: Any) -> float:
        predicted, truth = np.ravel(predicted), np.ravel(truth)
        if self.task == "classification":
            return float(np.mean(predicted != truth))
        return float(np.sqrt(np.mean((predicted - truth) ** 2)))


def files_in(folder: Path) -> dict[str, Path]:
    paths = [path for path in sorted(folder.iterdir()) if path.name.endswith((".csv", ".csv.gz"))]
    files = {path.name.removesuffix(".gz").removesuffix(".csv"): path for path in paths}
    if not files:
        raise ValueError(f"{folder} has no .csv or .csv.gz files")
    if len(files) < len(paths):
        raise ValueError(f"{folder} has a table both as .csv and as .csv.gz: keep one")
    return files


def describe(name: str, path: Path) -> Dataset:
    """Also checks the table, so that a bad one is refused before anything slow has run."""
    try:
        content = _content(path)
        frame = _parse(content)
    except (ValueError, EOFError, OSError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    if frame.shape[0] < 10 or frame.shape[1] < 2:
        raise ValueError(
            f"{path} needs at least 10 rows, and 2 columns between commas, not {frame.shape}"
        )
    if not isinstance(frame.index, pd.RangeIndex):
        raise ValueError(f"{path} has more columns than its first line names")
    target = frame.iloc[:, -1]
    if target.isna().any():
        raise ValueError(f"{path} lacks its target {target.name!r} in row {target.isna().argmax()}")
    task = _declared_tasks(path.parent).get(name) or _task_of(target)
    if task not in TASKS:
        raise ValueError(f"the task of {name} must be {' or '.join(TASKS)}, not {task!r}")
    digest = hashlib.sha256(content).hexdigest()[:16]
    return Dataset(name, str(path.resolve()), task, len(frame), digest)


def _content(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def _parse(content: bytes) -> Any:
    frame = pd.read_csv(BytesIO(content), low_memory=False)
    # pandas' own `thousands` would also read "1,5" as 15.
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        text = frame[name].dropna().astype(str)
        if text.str.fullmatch(_NUMBER).all():
            frame[name] = pd.to_numeric(text.str.replace(",", ""))
    return frame


def _declared_tasks(folder: Path) -> dict[str, str]:
    path = folder / "datasets.json"
    try:
        entries = json.loads(path.read_bytes()) if path.exists() else []
        return {entry["name"]: entry["task"] for entry in entries}
    except (ValueError, TypeError, KeyError):
        raise ValueError(f'{path} must be a list of {{"name": ..., "task": ...}}') from None


def _task_of(target: Any) -> str:
    if target.dtype.kind not in "iuf":
        return "classification"
    has_labels = (target % 1 == 0).all() and target.nunique() <= _MOST_CLASSES
    return "classification" if has_labels else "regression"
