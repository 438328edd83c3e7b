import gzip
import json

import numpy as np
import pytest

from mlpcore.bench.cli import main

pd = pytest.importorskip("pandas")

from mlpcore.bench.accuracy import datasets, models, trial  # noqa: E402


@pytest.fixture
def folder(tmp_path):
    x = np.linspace(0, 1, 50)
    pd.DataFrame({"x": x, "y": 100 * x + 0.5}).to_csv(tmp_path / "line.csv", index=False)
    pd.DataFrame({"x": x, "y": (x > 0.5) * 1}).to_csv(tmp_path / "step.csv.gz", index=False)
    return tmp_path


@pytest.fixture
def fits(monkeypatch):
    """Stands in for the fits: the peer takes 4 times as long, with 2 or 8 times the error."""
    made = []

    def run(model, table, seed, hardware):
        made.append((seed, table.name, model))
        return (1, 1) if model == "mlpcore" else ({"line": 2, "step": 8}[table.name], 4)

    monkeypatch.setattr(trial, "run", run)
    monkeypatch.setattr(models.Model, "version", lambda self: "1")
    return made


def compare(folder, *words):
    return main(["bench", "--tables", str(folder), "--results", str(folder / "r.jsonl"), *words])


def test_a_real_fit_is_recorded(folder):
    assert compare(folder, "--models", "mlpcore", "--only", "line", "--splits", "1") == 0
    result = json.loads((folder / "r.jsonl").read_text())
    assert result["task"] == "regression"
    assert 0 < result["error"] < 5  # Guessing the mean gives 29.


def test_splits_are_finished_in_turn_and_ratios_are_geometric_means(folder, fits, capsys):
    assert compare(folder, "--models", "mlpcore,catboost") == 0
    assert [seed for seed, _, _ in fits] == [0] * 4 + [1] * 4 + [2] * 4
    printed = capsys.readouterr().out
    assert "mlpcore / catboost, error: 0.250 (geometric mean of 2 tables)" in printed
    assert "mlpcore / catboost, seconds: 0.250" in printed


def test_results_are_reused_until_the_content_or_the_version_changes(folder, fits, monkeypatch):
    words = "--models", "catboost", "--splits", "1"
    compare(folder, *words)
    line = (folder / "line.csv").read_bytes()
    (folder / "line.csv").unlink()
    (folder / "line.csv.gz").write_bytes(gzip.compress(line))
    compare(folder, *words)
    assert len(fits) == 2
    (folder / "line.csv.gz").write_bytes(gzip.compress(line + b"2,3.5\n"))
    compare(folder, *words)
    assert fits[2:] == [(0, "line", "catboost")]
    monkeypatch.setattr(models.Model, "version", lambda self: "2")
    compare(folder, *words)
    assert len(fits) == 5


def test_a_split_parts_the_shuffled_rows_80_to_20(folder):
    table = datasets.describe("line", folder / "line.csv")
    x, y, x_test, y_test = table.split(0)
    assert (len(x), len(x_test), len({*y, *y_test})) == (40, 10, 50)
    np.testing.assert_allclose(y, 100 * x["x"] + 0.5)
    assert set(y_test) != set(table.split(1)[3])
    assert table.error(y_test + 3, y_test) == pytest.approx(3)


def test_commas_are_dropped_only_between_thousands(tmp_path):
    rows = '"1,234.5","1,5","-2,000,000"\n7,"2,25",30\n,"1,000",0.5\n'
    (path := tmp_path / "pay.csv").write_text("a,b,y\n" + rows * 5)
    table = datasets.describe("pay", path)
    x, y, _, _ = table.split(0)
    assert (table.task, set(y)) == ("regression", {-2e6, 30, 0.5})
    assert (set(x["a"].dropna()), set(x["b"])) == ({1234.5, 7}, {"1,5", "2,25", "1,000"})


def test_a_declared_task_overrules_the_type_of_the_target(folder):
    assert datasets.describe("step", folder / "step.csv.gz").task == "classification"
    (folder / "datasets.json").write_text('[{"name": "step", "task": "regression"}]')
    assert datasets.describe("step", folder / "step.csv.gz").task == "regression"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("bad.csv", "a;b\n" + "1;2\n" * 20, "between commas"),
        ("bad.csv", "a,b\n" + "1,2\n" * 20 + "1,\n", "target 'b' in row 20"),
        ("bad.csv", "sep=,\n" + "x,y,z\n" * 20, "more columns than"),
        ("bad.csv.gz", "a,b", "cannot read"),
        ("datasets.json", "{", "must be a list"),
        ("r.jsonl", "notes\n", "line 1"),
    ],
)
def test_bad_files_are_refused_before_any_fit(folder, fits, capsys, name, text, cause):
    (folder / name).write_text(text)
    assert compare(folder) == 2
    assert cause in capsys.readouterr().err
    assert not fits
