"""A group as a model: its members, keys, copies and files."""

import copy
import pickle

import numpy as np
import pytest
from training_kit import everything, through_a_file, values, weights

import mlpcore
from mlpcore import MLP, SGD, Adam, Group

X, Y = values()
DATA = {"pairs": (X, Y)}


def make(**options):
    encoder = MLP([4, 8, 5], norm="batch", dropout=0.2, seed=0, **options)
    return Group(encoder=encoder, head=MLP([5, 3], seed=1, **options), gain=1.0, shift=np.zeros(3))


def squared(xp, m, d):
    x, y = d["pairs"]
    return xp.mean((m.gain * m.head(m.encoder(x)) + m.shift - y) ** 2)


def train(group, epochs=2, **options):
    return group.fit(DATA, objective=squared, epochs=epochs, batch_size=20, **options)


def test_keys_shapes_and_attributes():
    group = make()
    state = group.state_dict()
    assert list(state)[-4:] == ["head.0.weight", "head.0.bias", "gain", "shift"]
    assert (state["gain"].shape, group.shift.shape, group.shift.dtype) == ((), (3,), np.float32)
    assert {"encoder", "gain", "fit"} <= set(dir(group))
    assert "gain: 1.0" in repr(group)
    with pytest.raises(ValueError, match="read-only"):
        group.shift[0] = 1


def test_members_are_the_users_own_networks_and_their_answers_follow(compile):
    net = MLP([4, 3], compile=compile, seed=0)
    group = Group(net=net)
    assert group.net is net
    for _ in range(3):
        before = net(X.astype(np.float32))
        group.step({"x": X}, objective=lambda xp, m, d: xp.mean(m.net(d["x"])))
        state = group.state_dict()
        after = net(X.astype(np.float32))
        assert (after != before).all()
        np.testing.assert_allclose(
            after, X @ state["net.0.weight"].T + state["net.0.bias"], atol=1e-6
        )


def test_it_follows_a_member_that_is_changed_from_outside():
    group = Group(net=MLP([4, 1], seed=0))

    def step():
        return group.step({"x": X}, objective=lambda xp, m, d: xp.mean(m.net(d["x"])))

    step()
    group.net.load_state_dict({"0.weight": np.zeros((1, 4)), "0.bias": [7.0]})
    assert step() == pytest.approx(7)
    group.net.fit(X, Y[:, 0], epochs=1, optimizer=SGD(0.1))
    assert group.net(X).mean() == pytest.approx(step(), rel=1e-5)


@pytest.mark.parametrize(
    "duplicate",
    [
        through_a_file,
        lambda group, _: pickle.loads(pickle.dumps(group)),
        lambda group, _: group.copy(),
        lambda group, _: copy.copy(group),
        lambda group, _: group.copy().to("cpu"),
    ],
    ids=["file", "pickle", "copy", "copy.copy", "to"],
)
def test_a_duplicate_is_independent_and_trains_on_exactly(duplicate, tmp_path):
    group = make()
    train(group)
    twin, before = duplicate(group, tmp_path), everything(group)
    train(twin)
    assert everything(group) == before
    train(group)
    assert everything(twin) == everything(group) != before
    np.testing.assert_array_equal(twin.encoder(X), group.encoder(X))


def test_a_checkpoint_resumes_exactly(tmp_path):
    whole, resumed, path = make(), make(), tmp_path / "run.safetensors"
    expected = train(whole, 4)
    train(make(), 4, checkpoint=path, callback=lambda history: len(history.loss) == 2)
    assert train(resumed, 4, checkpoint=path).loss == expected.loss
    assert everything(resumed) == everything(whole)


def test_validation_restores_the_best_weights_of_every_member():
    group, seen = make(), []
    history = train(
        group,
        20,
        optimizer=Adam(0.02),
        validation={"pairs": (X, -Y)},
        patience=2,
        callback=lambda _: seen.append(weights(group)),
    )
    assert weights(group) == seen[history.best_epoch] != seen[-1]


def test_blend_moves_every_member():
    group, other = make(), make()
    train(other)
    old, new = group.state_dict(), other.state_dict()
    group.blend(other, 0.25)
    for key in ("gain", "shift", "head.0.weight", "encoder.1.running_var"):
        np.testing.assert_allclose(group.state_dict()[key], 0.75 * old[key] + 0.25 * new[key], 1e-5)


def test_free_parameters_alone(tmp_path):
    pytest.importorskip("scipy")

    def rosenbrock(xp, m, d):
        return (1 - m.p[0]) ** 2 + 100 * (m.p[1] - m.p[0] ** 2) ** 2

    group = Group(p=[-1.2, 1])
    group.fit({}, objective=rosenbrock, optimizer=mlpcore.LBFGS())
    np.testing.assert_allclose(through_a_file(group, tmp_path).p, [1, 1], atol=1e-6)


NET = MLP([2, 1])
BARE = mlpcore.Sequential([mlpcore.Dropout()])  # has no weights


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Group(), ValueError, "at least one member"),
        (lambda: Group(a=NET, b=NET), ValueError, "only once"),
        (lambda: Group(fit=NET), ValueError, "cannot name a member"),
        (lambda: Group(a=NET, b=MLP([2, 1], dtype="float64")), ValueError, "one dtype"),
        (lambda: Group(a=Group(b=NET)), TypeError, "not Group"),
        (lambda: Group(a="text"), TypeError, "real numbers"),
        (lambda: Group(a=np.nan), ValueError, "finite"),
        (lambda: Group(a=np.ones((2, 2, 2))), ValueError, "vector or matrix"),
        (lambda: Group(actor=NET).acter, AttributeError, "Did you mean 'actor'"),
        (lambda: setattr(Group(a=1), "a", 2), AttributeError, "load_state_dict"),
        (lambda: Group(a=NET).fit(X, Y), TypeError, "objective="),
        (lambda: Group(a=1).blend(Group(b=1), 0.5), ValueError, "same keys"),
        (lambda: Group(a=BARE).blend(Group(b=BARE), 0.5), ValueError, "of the same names"),
        (lambda: make().to("tpu"), ValueError, "tpu"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
