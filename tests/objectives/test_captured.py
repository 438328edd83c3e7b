"""Whatever an objective reads from outside its arguments is never stale in a step."""

import numpy as np
import pytest
from training_kit import everything

from mlpcore import MLP, SGD, Group

X = np.random.default_rng(0).random((12, 3))
STILL = SGD(0.0)


@pytest.fixture
def net(compile):
    return MLP([3, 3], dtype="float64", compile=compile, seed=0)


def loss_of(net, objective, **numbers):
    return net.step({"x": X, **numbers}, objective=objective, optimizer=STILL)


@pytest.mark.parametrize("kind", [float, np.float32, np.array])
def test_numbers_take_effect_even_when_they_meet_others_or_simplify(net, kind):
    def objective(xp, m, d):
        return xp.mean(xp.clip(m(d["x"]), -beta, beta) * beta + 0.5)

    for beta in map(kind, (0.25, 0.75, 0.5, 1, 0, 0.25, 3)):
        expected = (np.clip(net(X), -beta, beta) * beta + 0.5).mean()
        assert loss_of(net, objective) == pytest.approx(expected)


def test_a_number_reaches_the_update_too(net):
    def objective(xp, m, d):
        return beta * xp.sum(m.state_dict()["0.bias"])

    start = net.state_dict()["0.bias"]
    for beta in (2, 3, 5, 7):  # noqa: B007
        net.step({}, objective=objective, optimizer=SGD(1.0, momentum=0))
    np.testing.assert_allclose(start - net.state_dict()["0.bias"], 17)


def test_a_number_that_keeps_changing_compiles_once_more_and_one_in_the_data_never(net, builds):
    for i in range(2, 9):
        loss = loss_of(net, lambda xp, m, d: d["beta"] * xp.sum(m(d["x"])), beta=i)
        assert loss == pytest.approx(i * net(X).sum())
    del builds[:]
    loss_of(net, lambda xp, m, d: d["beta"] * xp.sum(m(d["x"])), beta=0.5)
    assert not builds
    for i in range(2, 9):
        loss_of(net, lambda xp, m, d, i=i: xp.max(m(d["x"])) / i)
    assert len(builds) == 2


def test_arrays_and_lists_changed_in_place(net):
    scales, picked = np.ones(3), [0, 1]

    def objective(xp, m, d):
        return xp.sum((m(d["x"]) * scales)[:, picked])

    for i in range(4):
        scales[i % 3] += 1
        picked[0] = i % 3
        assert loss_of(net, objective) == pytest.approx((net(X) * scales)[:, picked].sum())


def test_python_branches_and_exponents(net):
    def objective(xp, m, d):
        return (xp.max if power > 2 else xp.mean)(xp.abs(m(d["x"])) ** power)

    for power in (2, 3, 2.5, 1.5, 2):
        expected = (np.max if power > 2 else np.mean)(np.abs(net(X)) ** power)
        assert loss_of(net, objective) == pytest.approx(expected)


ON_DATA_AND_ON_PLAIN_ARRAYS = pytest.mark.parametrize(
    "points", [lambda d: d["x"], lambda d: X], ids=["data", "plain"]
)


@ON_DATA_AND_ON_PLAIN_ARRAYS
def test_a_network_that_is_no_member_is_read_afresh_and_never_trained(net, points):
    def objective(xp, m, d):
        return xp.sum(m(d["x"])) + xp.sum(target(points(d)))

    def other(seed):
        return MLP([3, 4, 3], dropout=0.5, dtype="float64", seed=seed)

    target = other(1)
    for change in (
        lambda: target.blend(other(2), 0.5),
        lambda: target.load_state_dict(other(3).state_dict()),
        lambda: target.step(X, X),
        lambda: target.step(X, X),
        lambda: None,
    ):
        change()
        before, expected = everything(target), net(X).sum() + target(X).sum()
        assert net.step({"x": X}, objective=objective) == pytest.approx(expected)
        assert everything(target) == before
    target = other(4)
    assert loss_of(net, objective) == pytest.approx(net(X).sum() + target(X).sum())


def test_a_parameter_of_another_group(net):
    other = Group(k=2.0)
    for k in (2, 3, 5):
        other.load_state_dict({"k": k})
        loss = loss_of(net, lambda xp, m, d: other.k * xp.sum(m(d["x"])))
        assert loss == pytest.approx(k * net(X).sum())


@ON_DATA_AND_ON_PLAIN_ARRAYS
def test_fit_sees_a_target_that_its_callback_blends(net, points):
    target, other, seen = net.copy(), MLP([3, 3], dtype="float64", seed=1), []

    def blend(history):
        seen.append(np.mean((net(X) - target(X)) ** 2))
        target.blend(other, 0.5)

    def objective(xp, m, d):
        return xp.mean((m(points(d)) - target(points(d))) ** 2)

    target(X)  # makes ready the short way for plain arrays
    history = net.fit({"x": X}, objective=objective, optimizer=STILL, epochs=3, callback=blend)
    assert history.loss == pytest.approx(seen) and seen[0] < seen[1] < seen[2]


@pytest.mark.parametrize(
    "name", ["sign", "sum", "max", "min", "prod", "mean", "var", "std", "argmax", "argmin"]
)
def test_functions_of_xp_take_a_captured_array(name):
    def objective(xp, m, d):
        return {"loss": m.k, "value": getattr(xp, name)(X[0] - 0.5)}

    found = Group(k=1.0).step({}, objective=objective)["value"]
    np.testing.assert_allclose(found, getattr(np, name)(X[0] - 0.5))


@pytest.mark.parametrize("changed", ["captured", "data"])
def test_fit_refuses_a_number_that_its_callback_changes(net, changed):
    holders = {"captured": {"w": 1.0}, "data": {"x": X, "w": 1.0}}

    def objective(xp, m, d):
        return holders["captured"]["w"] * d["w"] * xp.mean(m(d["x"]))

    def anneal(history):
        holders[changed]["w"] *= 2

    with pytest.raises(ValueError, match="changed during fit"):
        net.fit(holders["data"], objective=objective, epochs=2, callback=anneal)


def test_a_callback_costs_one_recording_for_each_epoch(net):
    def recordings(epochs):
        calls = []

        def objective(xp, m, d):
            calls.append(None)
            return xp.mean(m(d["x"]))

        net.fit({"x": X}, objective=objective, epochs=epochs, callback=lambda history: None)
        return len(calls)

    assert recordings(5) - recordings(2) == 3
