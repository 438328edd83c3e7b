"""PyTorch with fused Adam: eager, or with the agent's losses through `torch.compile`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job, Run, Unsupported
from mlpcore.bench.objectives import losses
from mlpcore.bench.objectives.problem import ObjectiveProblem, under
from mlpcore.bench.problem import LEARNING_RATE


def prepare(problem: ObjectiveProblem, hardware: Hardware, compiled: bool = False) -> Job:
    if compiled and problem.case.is_physics:
        raise Unsupported  # torch.compile has no second backward pass
    torch.set_flush_denormal(True)
    torch.set_num_threads(hardware.threads)
    weights = {key: torch.tensor(value) for key, value in problem.weights.items()}
    if problem.case.is_physics:
        run = _physics(problem, weights)
    else:
        run = _agent(problem, weights, compiled)
    return Job(
        run, lambda: {k: w.detach().numpy() for k, w in weights.items()}, units=problem.case.steps
    )


def _descent(
    problem: ObjectiveProblem,
    weights: dict[str, Any],
    members: tuple[str, ...],
    loss: Callable[..., Any],
    compiled: bool = False,
) -> Callable[[Any], None]:
    """A step on a batch. Other members are seen through views that need no gradient."""
    learned = {key: w.requires_grad_() for key, w in under(weights, members).items()}
    seen = {key: w.detach() for key, w in weights.items()} | learned
    activation = getattr(torch, problem.case.workload.activation)
    loss_of = partial(loss, torch, problem.model(seen, torch.nn.functional.linear, activation))
    loss_of = torch.compile(loss_of, dynamic=False) if compiled else loss_of
    parameters = list(learned.values())
    adam = torch.optim.Adam(parameters, LEARNING_RATE, fused=True)

    def step(batch: Any) -> None:
        adam.zero_grad()
        loss_of(batch).backward(inputs=parameters)
        adam.step()

    return step


def _slopes(u: Any, p: Any) -> tuple[Any, Any, Any, Any]:
    value = u(p.requires_grad_())
    (first,) = torch.autograd.grad(value.sum(), p, create_graph=True)
    (second,) = torch.autograd.grad(first[:, 0].sum(), p, create_graph=True)
    return value, first[:, 1:], first[:, :1], second[:, :1]


def _physics(problem: ObjectiveProblem, weights: dict[str, Any]) -> Run:
    step = _descent(problem, weights, ("u", "nu"), partial(losses.burgers, slopes=_slopes))
    inside, edge, known = map(torch.from_numpy, problem.points())

    def run(epochs: int) -> None:
        for _ in range(epochs):
            for rows in torch.randperm(len(inside)).split(problem.case.rows):
                step((inside.index_select(0, rows), edge, known))

    return run


def _agent(problem: ObjectiveProblem, weights: dict[str, Any], compiled: bool) -> Run:
    if compiled:
        torch.compiler.reset()
    steps = [
        _descent(problem, weights, members, partial(loss, stop=torch.detach), compiled)
        for members, loss in (
            (losses.CRITICS, losses.critic_loss),
            (losses.POLICY, losses.actor_loss),
        )
    ]
    keys, batches = list(under(weights, losses.CRITICS)), problem.transitions()
    targets, critics = ([weights[p + key].detach() for key in keys] for p in ("target_", ""))

    def run(epochs: int) -> None:
        for pair in batches * epochs:
            for step, batch in zip(steps, pair, strict=True):
                step([torch.from_numpy(array) for array in batch])
            torch._foreach_lerp_(targets, critics, losses.TAU)

    return run
