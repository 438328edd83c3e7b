"""JAX: `vmap` over the members of a `lax.scan` over the epoch, with donated buffers."""

from typing import Any

import jax
import jax.numpy as jnp

from mlpcore.bench.contenders import jax_peer
from mlpcore.bench.ensembles import members
from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job
from mlpcore.bench.problem import Problem, Weights


def prepare(problem: Problem, hardware: Hardware) -> Job:
    jax_peer.configure(hardware)
    one, count = jax_peer.Network(problem, hardware.is_gpu), members(hardware)
    states = jax.tree.map(lambda leaf: jnp.stack([leaf] * count), one.state)
    epoch = jax.jit(jax.vmap(one.epoch, in_axes=(0, None, None, 0)), donate_argnums=0)
    x, labels = jnp.asarray(problem.x), jnp.asarray(problem.labels)
    shuffle = jax_peer.shuffler(len(x), hardware.is_gpu, count)

    def run(epochs: int) -> Any:
        nonlocal states
        for _ in range(epochs):
            # As in mlpcore, each member goes through the rows in an order of its own.
            states, _ = epoch(states, x, labels, shuffle().reshape(count, -1, problem.case.rows))
        return jax.block_until_ready(states)

    def last_weights() -> Weights:
        one.state = jax.tree.map(lambda leaf: leaf[-1], states)
        return one.weights()

    return Job(run, last_weights, units=problem.case.steps)
