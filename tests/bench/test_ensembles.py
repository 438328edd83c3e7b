from importlib import import_module

import pytest

from mlpcore.bench import hardware
from mlpcore.bench.checks import check
from mlpcore.bench.cli import main
from mlpcore.bench.problem import Problem
from mlpcore.bench.workloads import STANDARD, Case


@pytest.mark.parametrize(("module", "library"), [("engine", "mlpcore"), ("jax", "jax")])
def test_the_last_member_learns(module, library):
    pytest.importorskip(library)
    problem = Problem(Case(STANDARD["default"], "training", 200, steps=4))
    contender = import_module(f"mlpcore.bench.contenders.{module}_ensemble")
    job = contender.prepare(problem, hardware.find("cpu"))
    check(problem, job, job.run(1))
    assert job.weights()["0.weight"].shape == (100, 20)


def test_options_of_other_modes_are_refused(capsys):
    assert main(["bench", "--ensembles", "--mode", "inference"]) == 2
    assert "--mode" in capsys.readouterr().err
