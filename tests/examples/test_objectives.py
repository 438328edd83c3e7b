import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_poisson_is_solved_to_one_part_in_ten_thousand():
    pytest.importorskip("scipy")
    assert example("poisson")["solve"](seed=0) < 1e-4


def test_the_diffusivity_is_found_to_one_percent():
    pytest.importorskip("scipy")
    assert example("inverse")["recover"](seed=0) == pytest.approx(0.1, rel=0.01)


def test_soft_actor_critic_swings_the_pendulum_up():
    pytest.importorskip("gymnasium")
    sac = example("sac")
    assert sac["mean_return"](sac["train"](steps=8000, width=64, seed=0)) > -200


def test_the_baseline_runs_with_the_same_settings(monkeypatch, capsys):
    pytest.importorskip("stable_baselines3")
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr("sac.mean_return", lambda policy: policy([1.0, 0.0, 0.0]).size)
    monkeypatch.setattr(sys, "argv", ["sac_baseline.py", "--steps", "110"])
    runpy.run_path(str(EXAMPLES / "sac_baseline.py"), run_name="__main__")
    assert capsys.readouterr().out.startswith("mean return 1 after")
