"""run.py, without installing anything."""

import os
import runpy
import sys
from pathlib import Path

import pytest


@pytest.fixture
def script():
    """The script's own globals, so that a test can replace one."""
    return runpy.run_path(str(Path(__file__).parents[2] / "run.py"))["main"].__globals__


def test_the_install_is_repeated_only_when_it_is_stale(script, tmp_path, monkeypatch):
    done = []

    def set_up(doing, command):
        done.append(doing.split()[0])
        for name in ("bin/python", "bin/pip", "Scripts/python.exe", "Scripts/pip.exe"):
            (tmp_path / "env" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "env" / name).touch()

    monkeypatch.setenv("MLPCORE_VENV", str(tmp_path / "env"))
    script.update(ROOT=tmp_path, set_up=set_up)
    for project, extra, expected in [
        ("one", "plot", ["Making", "Installing"]),
        ("one", "plot", []),
        ("one", "test", ["Installing"]),
        ("one", "plot", []),
        ("two", "plot", ["Installing"]),
    ]:
        done.clear()
        (tmp_path / "pyproject.toml").write_text(project)
        script["environment_with"](extra)
        assert done == expected


def test_each_gpu_step_is_reported_whatever_became_of_the_last(script, tmp_path):
    steps = [
        ("fails", 60, "a.log", ["-c", "raise SystemExit('no card')"]),
        ("hangs", 0.2, "a.log", ["-c", "import time; time.sleep(600)"]),
        ("tests", 60, "b.log", ["-c", "print('== 3 skipped ==')"]),
        ("works", 60, "c.log", ["-c", "print('a result')"]),
    ]
    script.update(gpu_steps=lambda out: steps)
    assert script["main"](["gpu", "--out", str(tmp_path)]) == 1
    fails, hangs, tests, works = (tmp_path / "summary.txt").read_text().splitlines()
    assert "no card" in fails
    assert "stopped at its limit" in hangs
    assert "no test ran" in tests
    assert works.endswith("ok")
    assert (tmp_path / "c.log").read_text().endswith("a result\n")


def test_a_step_is_not_started_after_the_deadline(script, tmp_path):
    log = tmp_path / "step.log"
    assert script["run_step"]([sys.executable, "-V"], -1, log, os.environ) == "no time left"
    assert not log.exists()
