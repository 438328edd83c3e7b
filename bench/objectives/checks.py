"""Checks one step against finite differences of its objective in float64 NumPy.

Adam's first step moves each weight by the learning rate, against the sign of its gradient.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mlpcore.bench.checks import WrongAnswer
from mlpcore.bench.objectives import losses
from mlpcore.bench.objectives.problem import ObjectiveProblem, under
from mlpcore.bench.problem import LEARNING_RATE, Array, Weights
from mlpcore.bench.reference import ACTIVATIONS

SAMPLED_WEIGHTS = 6
# Below this, rounding may decide a gradient's sign.
SMALLEST_GRADIENT = 1e-3


def check_first_step(problem: ObjectiveProblem, after: Weights) -> None:
    before, after = (
        {key: np.array(value, np.float64) for key, value in weights.items()}
        for weights in (problem.weights, after)
    )
    if problem.case.is_physics:
        inside, edge, known = problem.points()
        batch = inside.astype(np.float64), edge, known
        model = _model(problem, before)
        _check_descent(lambda: losses.burgers(np, model, batch, _differences), before, after)
        return
    for_critics, for_actor = problem.transitions()[0]
    critics = under(before, losses.CRITICS)
    loss = _holding_stops(partial(losses.critic_loss, np, _model(problem, before), for_critics))
    _check_descent(loss, critics, after)

    between = before | under(after, losses.CRITICS)
    loss = _holding_stops(partial(losses.actor_loss, np, _model(problem, between), for_actor))
    _check_descent(loss, under(between, losses.POLICY), after)
    for key in critics:
        old, new = before[f"target_{key}"], after[f"target_{key}"]
        if not np.allclose(new, old + losses.TAU * (after[key] - old), rtol=0, atol=1e-6):
            raise WrongAnswer(f"target_{key} did not follow its critic")


def _model(problem: ObjectiveProblem, weights: Weights) -> Any:
    activation = ACTIVATIONS[problem.case.workload.activation]
    return problem.model(weights, lambda h, weight, bias: h @ weight.T + bias, activation)


def _differences(u: Callable[[Array], Array], p: Array) -> tuple[Array, Array, Array, Array]:
    h = 1e-3
    here = u(p)
    left, right, earlier, later = (u(p + way) for way in ([-h, 0], [h, 0], [0, -h], [0, h]))
    return (
        here,
        (later - earlier) / (2 * h),
        (right - left) / (2 * h),
        (left - 2 * here + right) / h**2,
    )


def _holding_stops(loss: Callable[[Callable[[Any], Any]], Any]) -> Callable[[], Any]:
    """The loss, in which whatever stops a gradient keeps the value that it has now."""
    held: list[Any] = []

    def hold(value: Any) -> Any:
        held.append(value)
        return value

    def evaluate() -> Any:
        values = iter(held)
        return loss(lambda _: next(values))

    loss(hold)
    return evaluate


def _check_descent(loss: Callable[[], Any], weights: Weights, after: Weights) -> None:
    """`loss` reads `weights`, which are nudged in place."""
    rng, nudge, start = np.random.default_rng(0), 1e-6, loss()
    for key, array in weights.items():
        if not 0.9 < np.abs(after[key] - array).max() / LEARNING_RATE < 1.1:
            raise WrongAnswer(f"{key} did not take one step of Adam")
        for at in rng.permutation(array.size)[:SAMPLED_WEIGHTS]:
            old = array.flat[at]
            array.flat[at] = old + nudge
            slope = (loss() - start) / nudge
            array.flat[at] = old
            moved = (after[key].flat[at] - old) / LEARNING_RATE
            if abs(slope) > SMALLEST_GRADIENT and not abs(moved + np.sign(slope)) < 0.01:
                raise WrongAnswer(f"{key} did not move against its gradient")
