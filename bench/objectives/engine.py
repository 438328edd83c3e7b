"""mlpcore: `fit` for the physics, and `step` and `blend` for the agent."""

from typing import Any

import mlpcore
from mlpcore import derivative, stop_gradient
from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job, Run
from mlpcore.bench.objectives import losses
from mlpcore.bench.objectives.problem import ObjectiveProblem
from mlpcore.bench.problem import LEARNING_RATE

_ADAM = mlpcore.Adam(LEARNING_RATE)


def prepare(problem: ObjectiveProblem, hardware: Hardware, eager: bool = False) -> Job:
    case = problem.case
    networks = {
        name: mlpcore.MLP(widths, case.workload.activation, device="cpu", compile=not eager, seed=0)
        for name, widths in case.networks.items()
    }
    group = mlpcore.Group(**networks, **{problem.parameter: 0.0})
    group.load_state_dict(problem.weights)
    run = _physics(problem, group) if case.is_physics else _agent(problem, group)
    return Job(run, group.state_dict, units=case.steps)


def _slopes(u: Any, p: Any) -> tuple[Any, Any, Any, Any]:
    return u(p), derivative(u, 1)(p), derivative(u, 0)(p), derivative(u, 0, 0)(p)


def _physics(problem: ObjectiveProblem, group: mlpcore.Group) -> Run:
    inside, edge, known = problem.points()

    def objective(xp: Any, model: Any, data: dict[str, Any]) -> Any:
        return losses.burgers(xp, model, (data["inside"], *data["edge"]), _slopes)

    return lambda epochs: group.fit(
        {"inside": inside, "edge": (edge, known)},
        objective=objective,
        optimizer=_ADAM,
        epochs=epochs,
        batch_size=problem.case.rows,
        progress=False,
    )


def _agent(problem: ObjectiveProblem, group: mlpcore.Group) -> Run:
    batches = problem.transitions()

    def critics(xp: Any, model: Any, data: dict[str, Any]) -> Any:
        return losses.critic_loss(xp, model, data["batch"], stop_gradient)

    def actor(xp: Any, model: Any, data: dict[str, Any]) -> Any:
        return losses.actor_loss(xp, model, data["batch"], stop_gradient)

    def run(epochs: int) -> None:
        for first, second in batches * epochs:
            group.step({"batch": first}, objective=critics, optimizer=_ADAM, train=losses.CRITICS)
            group.step({"batch": second}, objective=actor, optimizer=_ADAM, train=losses.POLICY)
            group.target_q1.blend(group.q1, losses.TAU)
            group.target_q2.blend(group.q2, losses.TAU)

    return run
