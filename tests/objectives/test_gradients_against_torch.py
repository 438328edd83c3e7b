"""Each objective's value and gradients, beside the same formula under PyTorch's autograd."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from mlpcore import MLP, SGD, Group, derivative

torch = pytest.importorskip("torch")
rng = np.random.default_rng(0)
INSIDE, EDGE, KNOWN = rng.random((37, 2)), rng.random((11, 2)), rng.random((11, 1))


class Twin:
    """A group's weights as tensors, and its members as functions of them."""

    def __init__(self, group, activation):
        state = group.state_dict()
        self.weights = {key: torch.tensor(state[key], requires_grad=True) for key in state}
        self.activation = activation

    def __getattr__(self, name):
        def forward(h):
            layers = [w for key, w in self.weights.items() if key.startswith(f"{name}.")]
            for i, (weight, bias) in enumerate(zip(layers[::2], layers[1::2], strict=True)):
                h = (self.activation(h) if i else h) @ weight.T + bias
            return h

        return self.weights.get(name, forward)


def by(y, p, column):
    return torch.autograd.grad(y.sum(), p, create_graph=True)[0][:, column : column + 1]


def assert_agrees(group, data, objective, twin, loss, train=None):
    ours = group.gradients(data, objective=objective, train=train)
    assert list(ours) == [k for k in twin.weights if not train or k.split(".")[0] in train]
    theirs = torch.autograd.grad(loss, [twin.weights[key] for key in ours], materialize_grads=True)
    before = group.state_dict()
    value = group.step(data, objective=objective, optimizer=SGD(1.0, momentum=0), train=train)
    assert value == pytest.approx(loss.item(), rel=1e-12)
    after = group.state_dict()
    for key, slope in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(ours[key], slope, rtol=1e-9, atol=1e-12, err_msg=key)
        np.testing.assert_allclose(before[key] - after[key], slope, rtol=1e-9, atol=1e-12)
    assert all(np.array_equal(before[key], after[key]) for key in before.keys() - ours.keys())


def network(widths, activation, compile, seed=0):
    return MLP(widths, activation, dtype="float64", compile=compile, seed=seed)


def test_burgers(compile):
    def burgers(xp, m, d):
        p, (edge, known) = d["inside"], d["edge"]
        u_t, u_x, u_xx = (derivative(m.u, *columns)(p) for columns in ([1], [0], [0, 0]))
        residual = u_t + m.u(p) * u_x - m.nu * u_xx
        return xp.mean(residual**2) + xp.mean((m.u(edge) - known) ** 2)

    group = Group(u=network([2, 7, 5, 1], "tanh", compile), nu=0.1)
    twin, p = Twin(group, torch.tanh), torch.tensor(INSIDE, requires_grad=True)
    u = twin.u(p)
    residual = by(u, p, 1) + u * by(u, p, 0) - twin.nu * by(by(u, p, 0), p, 0)
    misfit = twin.u(torch.tensor(EDGE)) - torch.tensor(KNOWN)
    loss = (residual**2).mean() + (misfit**2).mean()
    assert_agrees(group, {"inside": INSIDE, "edge": (EDGE, KNOWN)}, burgers, twin, loss)


def test_mixed_third_and_nested_derivatives_of_functions_of_two_networks(compile):
    def objective(xp, m, d):
        def u(p):
            return xp.sin(p[:, :1]) * m.u(p * m.scale)

        def flux(p):
            return m.k(p) * derivative(u, 0)(p)

        return xp.mean((derivative(flux, 1)(d["p"]) + derivative(u, 0, 1, 1)(d["p"])) ** 2)

    u, k = (network([2, 5, 1], "sin", compile, seed) for seed in (0, 1))
    group = Group(u=u, k=k, scale=[0.5, 2.0])
    twin, p = Twin(group, torch.sin), torch.tensor(INSIDE, requires_grad=True)
    u_x = by(torch.sin(p[:, :1]) * twin.u(p * twin.scale), p, 0)
    loss = ((by(twin.k(p) * u_x, p, 1) + by(by(u_x, p, 1), p, 1)) ** 2).mean()
    assert_agrees(group, {"p": INSIDE}, objective, twin, loss)


def test_weights_and_plain_points_inside_an_objective_have_gradients(compile):
    def objective(xp, m, d):
        penalty = sum(xp.sum(w**2) for w in m.state_dict().values())
        fixed = xp.mean(net(EDGE) ** 2) + xp.sum(derivative(m.u, 0)(EDGE)) + xp.sum(m.u([0.0, 1.0]))
        return fixed + 0.1 * penalty

    net = network([2, 5, 1], "tanh", compile)
    group = Group(u=net, nu=0.3)
    net(EDGE)  # makes ready the short way for plain arrays, which an objective must not take
    twin, p = Twin(group, torch.tanh), torch.tensor(EDGE, requires_grad=True)
    loss = (twin.u(p) ** 2).mean() + by(twin.u(p), p, 0).sum()
    loss = loss + twin.u(torch.tensor([0.0, 1.0]).double()).sum()
    loss = loss + 0.1 * sum((w**2).sum() for w in twin.weights.values())
    assert_agrees(group, {}, objective, twin, loss)


@pytest.fixture
def soft(compile):
    """The example's agent, with targets that differ from its critics."""
    pytest.importorskip("gymnasium")
    sac = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples/sac.py")))
    agent, other = (sac.Agent(9, seed, dtype="float64", compile=compile) for seed in (0, 1))
    agent.targets.blend(other.critics, 0.5)
    agent.model.load_state_dict({"log_alpha": -0.7}, strict=False)
    batch = tuple(
        np.random.default_rng(i).normal(size=(23, n)) for i, n in enumerate((3, 1, 1, 3, 1))
    )
    return sac, agent, Twin(agent.model, torch.relu), batch


def squashed(twin, state, noise):
    mean, log_std = twin.actor(state).chunk(2, dim=1)
    normal = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp())
    raw = mean + normal.scale * noise
    return raw.tanh(), normal.log_prob(raw) - torch.log(1 - raw.tanh() ** 2 + 1e-6)


def test_soft_critics(soft):
    sac, agent, twin, batch = soft
    state, action, reward, after, noise = map(torch.tensor, batch)
    targets, now = Twin(agent.targets, torch.relu), torch.cat([state, action], 1)
    next_action, log_density = squashed(twin, after, noise)
    later = torch.cat([after, next_action], 1)
    future = torch.min(targets.q1(later), targets.q2(later)) - twin.log_alpha.exp() * log_density
    goal = (reward + sac.DISCOUNT * future).detach()
    loss = sum(torch.nn.functional.mse_loss(q(now), goal) for q in (twin.q1, twin.q2)) / 2
    assert_agrees(agent.model, {"batch": batch}, agent.critic_loss, twin, loss, ["q1", "q2"])


def test_soft_actor_and_temperature_through_frozen_critics(soft):
    sac, agent, twin, (state, *_, noise) = soft
    action, log_density = squashed(twin, torch.tensor(state), torch.tensor(noise))
    now = torch.cat([torch.tensor(state), action], 1)
    value = torch.min(twin.q1(now), twin.q2(now))
    loss = (twin.log_alpha.exp().detach() * log_density - value).mean()
    loss = loss - (twin.log_alpha * (log_density + sac.TARGET_ENTROPY).detach()).mean()
    data = {"batch": (state, noise)}
    assert_agrees(agent.model, data, agent.actor_loss, twin, loss, ["actor", "log_alpha"])


def test_clipped_ppo(compile):
    def ppo(xp, m, d):
        state, action, old, advantage, returns = d["batch"]
        logits = m.policy(state)
        log_p = logits - xp.log(xp.sum(xp.exp(logits), axis=1, keepdims=True))
        ratio = xp.exp(xp.take_along_axis(log_p, action[:, None], axis=1)[:, 0] - old)
        advantage = (advantage - xp.mean(advantage)) / xp.std(advantage)
        clipped = xp.clip(ratio, 1 - d["clip"], 1 + d["clip"])
        gain = xp.mean(xp.minimum(ratio * advantage, clipped * advantage))
        entropy = -xp.mean(xp.sum(xp.exp(log_p) * log_p, axis=1))
        return xp.mean((m.value(state)[:, 0] - returns) ** 2) / 2 - gain - 0.01 * entropy

    rng = np.random.default_rng(1)
    batch = rng.normal(size=(50, 4)), rng.integers(3, size=50), *rng.normal(-1, 0.4, (3, 50))
    policy, value = network([4, 6, 3], "tanh", compile), network([4, 6, 1], "tanh", compile, 1)
    group = Group(policy=policy, value=value)
    twin = Twin(group, torch.tanh)
    state, action, old, advantage, returns = map(torch.tensor, batch)
    choice = torch.distributions.Categorical(logits=twin.policy(state))
    ratio = (choice.log_prob(action) - old).exp()
    assert (ratio < 0.8).any() and (ratio > 1.2).any() and ((ratio - 1).abs() < 0.2).any()
    advantage = (advantage - advantage.mean()) / advantage.std(correction=0)
    gain = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
    loss = ((twin.value(state)[:, 0] - returns) ** 2).mean() / 2 - gain
    loss = loss - 0.01 * choice.entropy().mean()
    assert_agrees(group, {"batch": batch, "clip": 0.2}, ppo, twin, loss)
