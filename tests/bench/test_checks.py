"""The checks must catch a contender that is fast because it is wrong."""

import numpy as np
import pytest

import mlpcore
from mlpcore.bench import reference
from mlpcore.bench.checks import WrongAnswer, check
from mlpcore.bench.job import Job
from mlpcore.bench.problem import Problem
from mlpcore.bench.workloads import NORMS, Case, Workload


def problem_for(mode):
    return Problem(Case(Workload("small", (6, 9, 3), "tanh", None, 300, 300), mode, 300, 2))


def idle_job(weights):
    return Job(lambda count: None, lambda: weights)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda y: y * np.float32(1.001), "off by"),
        (lambda y: np.vstack([y[:-1], y[:1]]), "off by"),
        (lambda y: np.vstack([y[:1], y[:1] * np.float32("nan"), y[2:]]), "not finite"),
        (lambda y: y[:-1], "not float32"),
        (lambda y: y.astype(np.float64), "not float32"),
    ],
)
def test_a_wrong_output_is_refused(spoil, message):
    problem = problem_for("inference")
    w = problem.weights
    right = np.tanh(problem.x @ w["0.weight"].T + w["0.bias"]) @ w["2.weight"].T + w["2.bias"]
    check(problem, idle_job(w), right)
    with pytest.raises(WrongAnswer, match=message):
        check(problem, idle_job(w), spoil(right))


def test_training_that_learns_nothing_is_refused():
    problem = problem_for("training")
    with pytest.raises(WrongAnswer, match="did not fall"):
        check(problem, idle_job(problem.weights), None)


def test_training_that_skips_a_layer_is_refused():
    problem = problem_for("training")
    w = problem.weights
    # The last layer alone is fitted, which does lower the loss.
    hidden = np.tanh(problem.x @ w["0.weight"].T + w["0.bias"])
    fitted = np.linalg.lstsq(hidden, 4 * np.eye(3)[problem.labels])[0].T
    with pytest.raises(WrongAnswer, match=r"0\.weight unchanged"):
        check(problem, idle_job(w | {"2.weight": fitted}), None)


def test_an_answer_from_the_weights_before_the_step_is_refused():
    problem = problem_for("steps")
    stale = reference.forward(problem.layers, problem.weights, problem.batches[-1][2])
    updated = {key: 0.9 * value for key, value in problem.weights.items()}
    with pytest.raises(WrongAnswer, match="off by"):
        check(problem, idle_job(updated), stale)


@pytest.mark.parametrize("norm", NORMS)
def test_the_reference_has_the_engines_epsilon(norm, dtype):
    problem = Problem(Case(Workload("small", (6, 9, 3), "tanh", norm, 8, 8, dtype), "inference", 8))
    # So small that ε decides the answer.
    tiny = ("0.weight", "0.bias", "1.running_mean")
    weights = {k: v * np.float32(1e-3 if k in tiny else 1) for k, v in problem.weights.items()}
    if norm == "batch":
        weights["1.running_var"] *= np.float32(1e-6)
    net = mlpcore.MLP([6, 9, 3], "tanh", norm, dtype=dtype, device="cpu", compile=False)
    net.load_state_dict({**net.state_dict(), **weights})
    expected = reference.forward(problem.layers, weights, problem.x)
    np.testing.assert_allclose(net(problem.x), expected, 1e-4, 1e-5)
