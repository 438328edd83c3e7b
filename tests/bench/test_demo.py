"""The commands that train."""

import json
import sys

import pytest

import mlpcore
from mlpcore.bench.cli import main
from mlpcore.bench.spirals import spirals


def test_the_saved_model_has_learned_the_spirals(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    assert main(["demo", "--out", str(tmp_path), "--device", "cpu"]) == 0
    x, arm = spirals(2000, seed=99)
    net = mlpcore.load(tmp_path / "spirals.safetensors")
    assert (net(x).argmax(axis=1) == arm).mean() > 0.95
    assert (tmp_path / "spirals.png").read_bytes().startswith(b"\x89PNG")
    assert "device    cpu" in capsys.readouterr().out


def test_the_demo_finishes_without_matplotlib(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["demo", "--out", str(tmp_path)]) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["spirals.safetensors"]
    assert "pip install matplotlib" in capsys.readouterr().out


def test_bench_times_training_and_single_steps(tmp_path):
    results = tmp_path / "results.json"
    options = "--widths 6,10,3 --norm batch --batch-size 16 --rounds 1 --peers eager"
    modes = ["--mode", "training", "steps", "startup"]
    assert main(["bench", *options.split(), *modes, "--json", str(results)]) == 0
    rows = json.loads(results.read_text())["measurements"]
    assert [(row["case"]["mode"], set(row["medians"])) for row in rows] == [
        ("training", {"mlpcore", "eager"}),
        ("steps", {"mlpcore", "eager"}),
    ]
