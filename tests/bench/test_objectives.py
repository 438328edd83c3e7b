from dataclasses import replace

import pytest

from mlpcore.bench.checks import WrongAnswer
from mlpcore.bench.contenders import ENGINE, PEERS
from mlpcore.bench.hardware import Hardware
from mlpcore.bench.objectives import engine
from mlpcore.bench.objectives.checks import check_first_step
from mlpcore.bench.objectives.problem import ObjectiveProblem
from mlpcore.bench.objectives.workloads import EDGE_ROWS, plan
from mlpcore.bench.race import racing
from mlpcore.bench.results import Results

CPU = Hardware("cpu", "this processor", 1, 128)
PHYSICS, AGENT = (replace(case, rows=EDGE_ROWS, steps=1) for case in plan()[:2])


def stepped(case):
    problem = ObjectiveProblem(case)
    job = engine.prepare(problem, CPU, eager=True)
    job.run(1)
    return problem, job.weights()


def test_operations_count_the_products():
    first, rest = 2 * 2 * 32, 2 * (2 * 32 * 32 + 32)
    plain_step = 3 * (first + rest) - first
    assert PHYSICS.operations == EDGE_ROWS * (2 * plain_step + 3 * 3 * rest)
    actor, critic = 2 * 64 * (3 + 64 + 2), 2 * 64 * (4 + 64 + 1)
    assert AGENT.operations == AGENT.rows * (4 * actor - 2 * 3 * 64 + 2 * (6 * critic - 2 * 4 * 64))


@pytest.mark.parametrize(
    ("case", "key"),
    [(PHYSICS, "nu"), (PHYSICS, "u.2.weight")]
    + [(AGENT, key) for key in ("q2.4.bias", "actor.0.bias", "log_alpha", "target_q1.2.weight")],
)
@pytest.mark.parametrize("share", [0, -1, 2], ids=["not moved", "uphill", "too far"])
def test_the_check_catches_a_wrong_step(case, key, share):
    problem, weights = stepped(case)
    check_first_step(problem, weights)
    start = problem.weights[key]
    with pytest.raises(WrongAnswer, match=key):
        check_first_step(problem, weights | {key: start + share * (weights[key] - start)})


def test_the_check_catches_a_wrong_derivative(monkeypatch):
    right = engine._slopes
    monkeypatch.setattr(engine, "_slopes", lambda u, p: (*right(u, p)[:3], -right(u, p)[3]))
    with pytest.raises(WrongAnswer, match="against its gradient"):
        check_first_step(*stepped(PHYSICS))


@pytest.mark.parametrize(
    "contender", [ENGINE, *PEERS["jax"], *PEERS["torch"]], ids=lambda c: c.name
)
def test_a_contender_passes_the_check_and_is_sampled(contender):
    if contender.missing:
        pytest.skip(f"{contender.name} is not installed")
    with racing(Results(CPU), [contender]) as race:
        for case in (PHYSICS, AGENT):
            row = race.measure(case, rounds=1, sample_seconds=1e-4, show=lambda stage: None)
            assert (row.errors, list(row.samples)) == ({}, [contender.name])
