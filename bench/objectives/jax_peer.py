"""JAX with donated buffers: `lax.scan` over an epoch of physics, and one `jit` for an update."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlpcore.bench.contenders.jax_peer import Tree, adam
from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job
from mlpcore.bench.objectives import losses
from mlpcore.bench.objectives.problem import ObjectiveProblem, under
from mlpcore.bench.problem import Weights


def prepare(problem: ObjectiveProblem, hardware: Hardware) -> Job:
    jax.config.update("jax_default_device", jax.devices("cpu")[0])
    learner = _Learner(problem)
    return Job(learner.run, learner.weights, units=problem.case.steps)


def _slopes(u: Any, p: Any) -> tuple[Any, Any, Any, Any]:
    """Forward mode, which is the faster here. XLA merges the repeated passes."""
    along_x, along_t = (jnp.broadcast_to(way, p.shape) for way in jnp.eye(2))
    (value, u_x), (_, u_xx) = jax.jvp(lambda q: jax.jvp(u, (q,), (along_x,)), (p,), (along_x,))
    return value, jax.jvp(u, (p,), (along_t,))[1], u_x, u_xx


class _Learner:
    def __init__(self, problem: ObjectiveProblem) -> None:
        self.problem, case = problem, problem.case
        self.activation = getattr(jax.nn, case.workload.activation)
        # Matrices are kept as (in, out), as JAX's own libraries keep them.
        weights = {key: jnp.array(value.T) for key, value in problem.weights.items()}
        learned = weights if case.is_physics else under(weights, losses.CRITICS + losses.POLICY)
        means, squares = (jax.tree.map(jnp.zeros_like, learned) for _ in range(2))
        self.state = weights, means, squares, jnp.zeros((), jnp.float32)
        self.rng = np.random.default_rng(0)
        self.data = jax.device_put(problem.points()) if case.is_physics else problem.transitions()
        self.compiled = jax.jit(self._epoch if case.is_physics else self._update, donate_argnums=0)

    def weights(self) -> Weights:
        return {key: np.array(value).T for key, value in self.state[0].items()}

    def run(self, epochs: int) -> None:
        case = self.problem.case
        for _ in range(epochs):
            if case.is_physics:
                order = self.rng.permutation(case.rows * case.steps).astype(np.int32)
                self.state, _ = self.compiled(self.state, self.data, order.reshape(-1, case.rows))
            else:
                for batches in self.data:
                    self.state, _ = self.compiled(self.state, *batches)
        jax.block_until_ready(self.state)

    def _descend(
        self, state: Any, members: tuple[str, ...], loss: Callable[..., Any], *arguments: Any
    ) -> tuple[Any, Any]:
        weights, means, squares, count = state

        def loss_of(learned: Tree) -> Any:
            model = self.problem.model(
                weights | learned, lambda h, w, b: h @ w + b, self.activation
            )
            return loss(jnp, model, *arguments)

        value, gradients = jax.value_and_grad(loss_of)(under(weights, members))
        trees = weights, means, squares
        own, own_means, own_squares = (under(tree, members) for tree in trees)
        new = adam(own, own_means, own_squares, gradients, count + 1)
        return (*(tree | part for tree, part in zip(trees, new, strict=True)), count), value

    def _epoch(self, state: Any, points: Any, order: Any) -> Any:
        inside, edge, known = points

        def step(state: Any, rows: Any) -> Any:
            batch = inside[rows], edge, known
            (*trees, count), loss = self._descend(
                state, ("u", "nu"), losses.burgers, batch, _slopes
            )
            return (*trees, count + 1), loss

        return jax.lax.scan(step, state, order)

    def _update(self, state: Any, for_critics: Any, for_actor: Any) -> Any:
        stop = jax.lax.stop_gradient
        state, first = self._descend(state, losses.CRITICS, losses.critic_loss, for_critics, stop)
        state, second = self._descend(state, losses.POLICY, losses.actor_loss, for_actor, stop)
        weights, means, squares, count = state
        for key, critic in under(weights, losses.CRITICS).items():
            weights[f"target_{key}"] += losses.TAU * (critic - weights[f"target_{key}"])
        return (weights, means, squares, count + 1), first + second
