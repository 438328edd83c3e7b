"""What an objective receives, what it hands back, and which weights learn."""

import numpy as np
import pytest
from training_kit import distance, everything

from mlpcore import LBFGS, MLP, SGD, Adam, Group, RecordingError, derivative

rng = np.random.default_rng(0)
LONG, SHORT = rng.random(40), rng.random(6)
STILL = SGD(0.0)


def scalars(compile=True, **members):
    """Parameters, with an idle network that sets how they are run."""
    return Group(idle=MLP([1, 1], dtype="float64", compile=compile, seed=0), **members)


def test_burgers_equation_with_an_unknown_viscosity():
    pytest.importorskip("scipy")

    # fmt: off
    def burgers(xp, m, d):
        p, (edge, known) = d["inside"], d["edge"]
        residual = derivative(m.u, 1)(p) + m.u(p) * derivative(m.u, 0)(p) - m.nu * derivative(m.u, 0, 0)(p)  # noqa: E501
        return xp.mean(residual**2) + xp.mean((m.u(edge) - known) ** 2)
    # fmt: on

    def wave(p):
        """A solution for the viscosity 0.2."""
        return 0.5 - 0.5 * np.tanh((p[:, :1] - 0.5 * p[:, 1:]) / 0.8)

    p, edge = np.split(np.random.default_rng(0).uniform(-1, 1, (300, 2)), [200])
    net, known = MLP([2, 8, 1], "tanh", seed=0), wave(edge)
    group = Group(u=net, nu=0.1)
    group.fit({"inside": p, "edge": (edge, known)}, objective=burgers, optimizer=LBFGS())
    assert np.abs(net(p) - wave(p)).max() < 0.01
    assert group.nu == pytest.approx(0.2, rel=0.05)


def two_means(xp, m, d):
    return m.a * xp.mean(d["long"]) + m.b * xp.mean(d["short"])


@pytest.mark.parametrize(("batch_size", "steps"), [(128, 1), (10, 4), (2, 20)])
def test_an_epoch_passes_once_over_the_longest_entry(batch_size, steps, compile):
    group, short = scalars(compile, a=0.0, b=0.0), SHORT[:4]
    data, descent = {"long": LONG, "short": short}, SGD(1.0, momentum=0)
    group.fit(data, objective=two_means, optimizer=descent, epochs=1, batch_size=batch_size)
    assert (group.a, group.b) == pytest.approx((-steps * LONG.mean(), -steps * short.mean()))


def test_arrays_of_a_tuple_stay_paired_when_shuffled(compile):
    def objective(xp, m, d):
        x, doubled = d["pairs"]
        return m.a * xp.sum(xp.abs(2 * x - doubled)) + 0 * xp.mean(d["other"])

    data = {"pairs": (LONG, 2 * LONG), "other": SHORT}
    history = scalars(compile, a=1.0).fit(data, objective=objective, epochs=2, batch_size=7)
    assert history.loss == [0, 0]


def test_steps_take_entries_in_any_order_and_of_any_length():
    group = scalars(a=1.0, b=10.0)
    for data in (
        {"long": LONG, "short": SHORT},
        {"short": LONG, "long": SHORT},
        {"long": LONG[:1], "short": SHORT, "unused": LONG},
        {"long": LONG[:1], "short": SHORT, "idle": LONG},
    ):
        expected = data["long"].mean() + 10 * data["short"].mean()
        assert group.step(data, objective=two_means, optimizer=STILL) == pytest.approx(expected)


def test_further_values_come_back_in_their_shapes_and_are_not_overwritten(compile):
    def objective(xp, m, d):
        x = m.a * d["x"]
        large = xp.sum(x > 1)
        return {"loss": xp.sum(x), "x": x, "pairs": xp.stack([x, -x], 1), "large": large, "n": 3}

    group = scalars(compile, a=2.0)
    first = group.step({"x": LONG}, objective=objective)
    group.step({"x": -LONG}, objective=objective)
    assert list(first) == ["loss", "x", "pairs", "large", "n"]
    assert first["loss"] == pytest.approx(2 * LONG.sum())
    assert (first["large"], first["n"]) == ((LONG > 0.5).sum(), 3)
    np.testing.assert_array_equal(first["x"], 2 * LONG, strict=True)
    np.testing.assert_array_equal(first["pairs"], np.c_[2 * LONG, -2 * LONG], strict=True)
    history = group.fit({"x": LONG}, objective=objective, optimizer=STILL, epochs=1, batch_size=10)
    assert history.loss == pytest.approx([group.a * LONG.sum() / 4])


def test_an_iterable_of_dicts_is_a_loop_of_steps():
    batches = [{"long": LONG[i::3], "short": SHORT} for i in range(3)]
    fitted, stepped = scalars(a=1.0, b=1.0), scalars(a=1.0, b=1.0)
    fitted.fit(batches, objective=two_means, epochs=1)
    for batch in batches:
        stepped.step(batch, objective=two_means)
    assert distance(fitted.state_dict(), stepped.state_dict()) == 0


def test_alternating_objectives_and_optimizers_keep_their_own_state(compile):
    turns = {
        "a": (lambda xp, m, d: (m.a - 1) ** 4 + m.b**2, Adam(0.1)),
        "b": (lambda xp, m, d: (m.b + 1) ** 2 + m.a**2, SGD(0.1, momentum=0.9)),
    }
    together = scalars(compile, a=0.0, b=0.0)
    alone = {name: together.copy() for name in turns}
    for _ in range(5):
        for name, (objective, optimizer) in turns.items():
            for group in (together, alone[name]):
                group.step({}, objective=objective, optimizer=optimizer, train=name)
    assert (together.a, together.b) == (alone["a"].a, alone["b"].b)
    assert together.a > 0.3 and together.b < -0.3 and alone["a"].b == 0


def test_a_frozen_member_runs_as_at_inference(compile):
    net = MLP([1, 8, 1], norm="batch", dropout=0.5, compile=compile, seed=0)
    group, before = Group(net=net, a=1.0), everything(net)
    loss = group.step(
        {"x": LONG[:, None]}, objective=lambda xp, m, d: xp.mean(m.a * m.net(d["x"])), train="a"
    )
    assert loss == pytest.approx(net(LONG[:, None]).mean(), rel=1e-5)
    assert everything(net) == before


def test_a_network_has_one_dropout_mask_for_each_entry():
    def objective(xp, net, d):
        (first, second), third = map(net, d["together"]), net(d["apart"])
        return {"loss": xp.mean(first), "first": first, "second": second, "third": third}

    x, net = LONG[:, None], MLP([1, 32, 1], "tanh", dropout=0.5, seed=0)
    data = {"together": (x, x), "apart": x}
    now, later = (net.step(data, objective=objective, optimizer=STILL) for _ in range(2))
    np.testing.assert_array_equal(now["first"], now["second"])
    assert (now["first"] != now["third"]).all() and (now["first"] != later["first"]).all()


@pytest.mark.parametrize(
    ("data", "objective", "error", "message"),
    [
        (LONG, two_means, TypeError, "must be a dict"),
        ({"x": (LONG, SHORT)}, two_means, ValueError, "has 40 rows, but .* has 6"),
        ({"x": [1, np.nan]}, two_means, ValueError, r"data\['x'\] has nan in row 1"),
        ({"x": np.inf}, two_means, ValueError, "finite"),
        ({"x": []}, two_means, ValueError, "is empty"),
        ({"x": LONG}, lambda xp, m, d: m.a * d["x"], ValueError, "must return a scalar"),
        ({}, lambda xp, m, d: None, ValueError, "must return a scalar"),
        ({}, lambda xp, m, d: {"cost": m.a}, ValueError, 'under "loss"'),
        ({}, lambda xp, m, d: {"loss": m.a, "note": "text"}, RecordingError, "'note'"),
        ({}, lambda xp, m, d: {"loss": m.a, 1: m.a}, TypeError, "names as keys"),
        ({"x": LONG}, lambda xp, m, d: xp.mean(d["x"]), ValueError, "does not depend on any"),
        ({"x": LONG, "y": LONG}, lambda xp, m, d: d["x"] - d["y"], ValueError, "one tuple"),
        ({"x": LONG}, lambda xp, m, d: m.idle(d["x"]), ValueError, r"shape \(rows, 1\)"),
        ({"on": 1}, lambda xp, m, d: m.a if d["on"] else -m.a, RecordingError, "xp.where"),
        ({}, lambda xp, m, d: m.a * m.idle.jacobian([[1]])[0], RecordingError, "no gradient"),
        ({}, lambda xp, m, d: np.exp(m.a), RecordingError, "functions of `xp`"),
        ({}, lambda xp, m, d: xp.meen(m.a), RecordingError, "Did you mean xp.mean"),
    ],
)
def test_an_error_names_its_cause_and_changes_nothing(data, objective, error, message):
    group = scalars(a=1.0, b=1.0)
    before = everything(group)
    with pytest.raises(error, match=message):
        group.step(data, objective=objective)
    assert everything(group) == before
    assert isinstance(group.idle([[1.0]]), np.ndarray)
