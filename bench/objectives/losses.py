"""The objectives, written once for every contender. `model` has its members as attributes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

DISCOUNT, TAU, TARGET_ENTROPY = 0.98, 0.01, -1.0
CRITICS, POLICY = ("q1", "q2"), ("actor", "log_alpha")

Slopes = Callable[[Any, Any], tuple[Any, Any, Any, Any]]
"""From a network and points (x, t) to u, u_t, u_x and u_xx, by each library's own means."""


def burgers(xp: Any, model: Any, batch: Sequence[Any], slopes: Slopes) -> Any:
    inside, edge, known = batch
    u, u_t, u_x, u_xx = slopes(model.u, inside)
    return xp.mean((u_t + u * u_x - model.nu * u_xx) ** 2) + xp.mean((model.u(edge) - known) ** 2)


def critic_loss(xp: Any, model: Any, batch: Sequence[Any], stop: Callable[[Any], Any]) -> Any:
    state, action, reward, after, noise = batch
    next_action, log_density = _sample(xp, model.actor, after, noise)
    later = xp.concat([after, next_action], axis=1)
    future = xp.minimum(model.target_q1(later), model.target_q2(later))
    goal = stop(reward + DISCOUNT * (future - xp.exp(model.log_alpha) * log_density))
    now = xp.concat([state, action], axis=1)
    return (xp.mean((model.q1(now) - goal) ** 2) + xp.mean((model.q2(now) - goal) ** 2)) / 2


def actor_loss(xp: Any, model: Any, batch: Sequence[Any], stop: Callable[[Any], Any]) -> Any:
    state, noise = batch
    action, log_density = _sample(xp, model.actor, state, noise)
    now = xp.concat([state, action], axis=1)
    value = xp.minimum(model.q1(now), model.q2(now))
    policy = xp.mean(stop(xp.exp(model.log_alpha)) * log_density - value)
    return policy - model.log_alpha * stop(xp.mean(log_density) + TARGET_ENTROPY)


def _sample(xp: Any, actor: Any, state: Any, noise: Any) -> tuple[Any, Any]:
    output = actor(state)
    log_std = xp.clip(output[:, 1:], -20, 2)
    action = xp.tanh(output[:, :1] + xp.exp(log_std) * noise)
    gaussian = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
    return action, gaussian - xp.log(1 - action**2 + 1e-6)
