"""Soft actor-critic on Pendulum-v1. Needs Gymnasium."""

import argparse
import math
import time

import gymnasium
import numpy as np

from mlpcore import MLP, Adam, Group, stop_gradient

RATE, BATCH, DISCOUNT, TAU, WARM_UP = 1e-3, 256, 0.98, 0.01, 100
TORQUE, TARGET_ENTROPY = 2.0, -1.0


def sample(xp, actor, state, noise):
    """An action from −1 to 1, and the logarithm of its density."""
    output = actor(state)
    log_std = xp.clip(output[:, 1:], -20, 2)
    action = xp.tanh(output[:, :1] + xp.exp(log_std) * noise)
    gaussian = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
    return action, gaussian - xp.log(1 - action**2 + 1e-6)


def values(xp, critics, state, action):
    both = xp.concat([state, action], axis=1)
    return critics.q1(both), critics.q2(both)


class Agent:
    def __init__(self, width, seed, **options):
        actor = MLP([3, width, width, 2], seed=3 * seed, **options)
        q1, q2 = (MLP([4, width, width, 1], seed=3 * seed + i, **options) for i in (1, 2))
        self.model = Group(actor=actor, q1=q1, q2=q2, log_alpha=0.0)
        self.critics = Group(q1=q1, q2=q2)
        self.targets = self.critics.copy()
        self.adam = Adam(RATE)

    def critic_loss(self, xp, model, data):
        state, action, reward, after, noise = data["batch"]
        next_action, log_density = sample(xp, model.actor, after, noise)
        future = xp.minimum(*values(xp, self.targets, after, next_action))
        goal = reward + DISCOUNT * (future - xp.exp(model.log_alpha) * log_density)
        return sum(xp.mean((q - goal) ** 2) for q in values(xp, model, state, action)) / 2

    def actor_loss(self, xp, model, data):
        state, noise = data["batch"]
        action, log_density = sample(xp, model.actor, state, noise)
        alpha = stop_gradient(xp.exp(model.log_alpha))
        policy = xp.mean(alpha * log_density - xp.minimum(*values(xp, model, state, action)))
        return policy - model.log_alpha * stop_gradient(xp.mean(log_density) + TARGET_ENTROPY)

    def update(self, batch, noise):
        step, adam = self.model.step, self.adam
        for_critics, for_actor = {"batch": (*batch, noise[0])}, {"batch": (batch[0], noise[1])}
        step(for_critics, objective=self.critic_loss, optimizer=adam, train=["q1", "q2"])
        step(for_actor, objective=self.actor_loss, optimizer=adam, train=["actor", "log_alpha"])
        self.targets.blend(self.critics, TAU)

    def act(self, state, noise=0.0):
        return sample(np, self.model.actor, state[None], noise)[0][0]


def train(steps, width, seed):
    agent, env, rng = Agent(width, seed), gymnasium.make("Pendulum-v1"), np.random.default_rng(seed)
    memory = [np.empty((steps, columns), np.float32) for columns in (3, 1, 1, 3)]
    state, _ = env.reset(seed=seed)
    for t in range(steps):
        action = agent.act(state, rng.normal()) if t >= WARM_UP else rng.uniform(-1, 1, 1)
        # A pendulum's episode never ends in a final state: it only runs out of time.
        after, reward, _, is_over, _ = env.step(TORQUE * action)
        for table, value in zip(memory, (state, action, reward, after), strict=True):
            table[t] = value
        state = env.reset()[0] if is_over else after
        if t >= WARM_UP:
            rows = rng.integers(t + 1, size=BATCH)
            noise = rng.standard_normal((2, BATCH, 1), np.float32)
            agent.update([table.take(rows, axis=0) for table in memory], noise)
    return lambda state: TORQUE * agent.act(state)


def mean_return(policy, episodes=50):
    env, total = gymnasium.make("Pendulum-v1"), 0.0
    for episode in range(episodes):
        state, is_over = env.reset(seed=10_000 + episode)[0], False
        while not is_over:
            state, reward, _, is_over, _ = env.step(policy(state))
            total += reward
    return total / episodes


def main(train):
    parser = argparse.ArgumentParser(description="Soft actor-critic on Pendulum-v1.")
    for name, default in (("steps", 8000), ("width", 64), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    start = time.perf_counter()
    policy = train(**vars(parser.parse_args()))
    seconds = time.perf_counter() - start
    print(f"mean return {mean_return(policy):.0f} after {seconds:.1f} s of training")


if __name__ == "__main__":
    main(train)
