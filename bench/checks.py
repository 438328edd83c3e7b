"""A contender is timed only after its answers have passed these checks."""

from typing import Any

import numpy as np

from mlpcore.bench import reference
from mlpcore.bench.job import Job
from mlpcore.bench.problem import Array, Problem, Weights

# Relative to the largest output. Each precision stays well within its own.
TOLERANCES = {"full": 1e-4, "tf32": 1e-2, "bf16": 6e-2}
SAMPLED_ROWS = 256
EPOCHS_TO_LEARN = 5


class WrongAnswer(Exception):
    """A contender disagrees with the float64 reference."""


def check(problem: Problem, job: Job, first_output: Any, precision: str = "full") -> None:
    """Check a job that has run once and returned `first_output`."""
    tolerance = TOLERANCES[precision]
    if problem.case.mode == "inference":
        _check_inference(problem, job.to_numpy(first_output), tolerance)
        return
    if problem.case.mode == "steps":
        _check_last_row(problem, job.weights(), job.to_numpy(first_output), tolerance)
    if problem.workload.learns:
        _check_learning(problem, job)
    else:
        _check_moved(problem, _finite_weights(job), [problem.layers[-1].key("bias")])


def _check_inference(problem: Problem, output: Array, tolerance: float) -> None:
    shape, dtype = (len(problem.x), problem.workload.widths[-1]), problem.workload.dtype
    if output.shape != shape or output.dtype != dtype:
        raise WrongAnswer(f"the output is {output.dtype} {output.shape}, not {dtype} {shape}")
    if not np.isfinite(output).all():
        raise WrongAnswer("the output is not finite")
    rows = _spread_rows(problem)
    expected = reference.forward(problem.layers, problem.weights, problem.x[rows])
    _compare(output[rows], expected, tolerance)


def _check_last_row(problem: Problem, weights: Weights, output: Array, tolerance: float) -> None:
    """The call after a step must see that step's weights."""
    expected = reference.forward(problem.layers, weights, problem.batches[-1][2])
    # scikit-learn gives log-probabilities, which are the logits less a constant.
    _compare(output - output.mean() + expected.mean(), expected, tolerance)


def _check_learning(problem: Problem, job: Job) -> None:
    rows = _spread_rows(problem)

    def loss(weights: Weights) -> float:
        logits = reference.forward(problem.layers, weights, problem.x[rows], training=True)
        return reference.cross_entropy(logits, problem.labels[rows])

    before = loss(problem.weights)
    for _ in range(EPOCHS_TO_LEARN):
        weights = _finite_weights(job)
        after = loss(weights)
        if after < before:
            break
        job.run(1)
    else:
        raise WrongAnswer(f"the loss did not fall: {before:.4g} before, {after:.4g} after")
    # A bias in front of a BatchNorm has no gradient.
    _check_moved(problem, weights, [key for key in problem.weights if not key.endswith("bias")])


def _finite_weights(job: Job) -> Weights:
    weights = job.weights()
    if not all(np.isfinite(value).all() for value in weights.values()):
        raise WrongAnswer("training made the weights not finite")
    return weights


def _check_moved(problem: Problem, weights: Weights, keys: list[str]) -> None:
    for key in keys:
        if np.array_equal(weights[key], problem.weights[key]):
            raise WrongAnswer(f"training left {key} unchanged")


def _spread_rows(problem: Problem) -> Array:
    count = len(problem.x)
    return np.linspace(0, count - 1, min(count, SAMPLED_ROWS)).astype(np.intp)


def relative_error(output: Array, expected: Array) -> float:
    return float(np.abs(output - expected).max() / max(1.0, np.abs(expected).max()))


def _compare(output: Array, expected: Array, tolerance: float) -> None:
    if not (error := relative_error(output, expected)) <= tolerance:
        raise WrongAnswer(f"the output is off by {error:.1e}, and {tolerance:.0e} is allowed")
