"""Ensembles on a card, whose members share launches, against networks trained alone on the CPU."""

import numpy as np
import pytest

import mlpcore
from mlpcore import LBFGS, MLP, SGD, Adam, Ensemble
from mlpcore.backends import dispatch
from mlpcore.backends.cuda import scale

X = np.random.default_rng(0).standard_normal((12, 3), np.float32)
Y, LABELS = X[:, :2] * 2, np.arange(12) % 3 // 2
FIT = {"x": X, "y": Y, "optimizer": SGD(0.1), "epochs": 2, "batch_size": 8}


def member(seed, device="cuda"):
    return MLP([3, 2], device=device, seed=seed)


def team(size=2):
    return Ensemble([member(seed) for seed in range(size)])


def assert_same(ours, theirs):
    assert ours._model.clock.step == theirs._model.clock.step
    for key, expected in theirs.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[key], expected, 0, 1e-5, err_msg=key)


def objective(xp, net, data):
    return xp.mean((net(data["x"]) - data["aim"]) ** 2)


CASES = {
    "optimizers": {"optimizer": [SGD(mlpcore.Cosine(0.1, 4)), SGD(0.2), Adam(0.01, eps=0.01)]},
    "lbfgs": {"optimizer": [SGD(0.1), LBFGS(), SGD(0.2)], "epochs": 1},
    "rows": {"rows": [range(12), range(9), range(3, 11)]},
    "patience": {"validation": [(X, -Y), (X, Y), 0.25], "patience": 1, "epochs": 3},
    "stop": {"callback": [None, lambda history: True, None], "shuffle": False},
    "batches": {"x": None, "y": None, "batches": [[(X, Y)], [(X, -Y), (X[:5], Y[:5])], [(X, Y)]]},
    "weights": {
        "y": LABELS,
        "loss": "cross_entropy",
        "class_weight": "balanced",
        "sample_weight": np.arange(12.0),
        "rows": [range(8), range(4, 12), range(1, 9)],
    },
    "objective": {"x": {"x": X, "aim": 0.5}, "y": None, "objective": objective, "epochs": 1},
}


@pytest.mark.parametrize("case", CASES)
def test_each_member_is_the_network_trained_alone(card, case):
    ensemble, options = team(3), FIT | CASES[case]
    for seed, history in enumerate(ensemble.fit(**options)):
        own = {name: v[seed] if isinstance(v, list) else v for name, v in options.items()}
        own["x"], alone = own.pop("batches", own["x"]), member(seed, "cpu")
        np.testing.assert_allclose(history.loss, alone.fit(**own).loss, 1e-4)
        assert_same(ensemble[seed], alone)


def test_launches_do_not_grow_with_the_members(machine):
    counts = []
    for size in (2, 5):
        machine.log.clear()
        team(size).fit(**FIT)
        counts.append((machine.count("kernel"), machine.count("graph")))
    assert counts[0] == counts[1] != (0, 0)


def test_the_data_goes_to_the_card_once(machine, monkeypatch):
    sent, put = [], dispatch.Place.put
    monkeypatch.setattr(dispatch.Place, "put", lambda at, x: sent.append(x.shape) or put(at, x))
    team(3).fit(**FIT | {"epochs": 1, "rows": "bootstrap"})
    assert sent.count(X.shape) == sent.count(Y.shape) == 1


def test_one_member_diverging_spoils_no_other(card):
    ensemble, alone = team(), [member(seed, "cpu") for seed in range(2)]
    with pytest.raises(mlpcore.DivergenceError, match="member 0") as ours:
        ensemble.fit(**FIT | {"optimizer": [SGD(1e25), SGD(0.1)], "batch_size": 4})
    with pytest.raises(mlpcore.DivergenceError) as theirs:
        alone[0].fit(**FIT | {"optimizer": SGD(1e25), "batch_size": 4})
    alone[1].fit(**FIT | {"batch_size": 4})
    assert ours.value.step == theirs.value.step
    assert_same(ensemble[1], alone[1])


def test_a_callback_finds_the_other_members_up_to_date(card, tuned_for):
    tuned_for(scale.SHORT)  # where calls keep the weights in pieces
    ensemble = Ensemble([MLP([3, 5], device="cuda", seed=seed) for seed in range(2)])
    seen, other = [], ensemble[1]
    other(X)

    def look(history):
        seen.append((other(X), other._model.clock.step))

    ensemble.fit(X, np.ones((12, 5)), optimizer=SGD(0.5), epochs=1, callback=[look, None])
    np.testing.assert_array_equal(seen[0][0], other(X))
    assert seen[0][1] == 1


def test_a_callback_may_replace_weights(card):
    ensemble, alone, start = team(), member(1, "cpu"), member(7, "cpu").state_dict()

    def reset(net):
        return lambda history: net.load_state_dict(start) if len(history.loss) == 1 else None

    ensemble.fit(**FIT, callback=[None, reset(ensemble[1])])
    alone.fit(**FIT, callback=reset(alone))
    assert_same(ensemble[1], alone)


@pytest.mark.parametrize("error", [KeyboardInterrupt, KeyError])
def test_training_goes_on_after_an_interruption(card, tmp_path, error):
    def fail(history):
        raise error

    ensemble, options = team(3), FIT | {"checkpoint": tmp_path / "run.safetensors"}
    with pytest.raises(error):
        ensemble.fit(**options, callback=[None, fail, None])
    for seed, net in enumerate(ensemble):
        assert not net._store.lock._is_owned() and not net._model.lock._is_owned()
        (alone := member(seed, "cpu")).fit(**FIT | {"epochs": 1})
        assert_same(net, alone)
    ensemble.fit(**options)
    for seed, net in enumerate(ensemble):
        (alone := member(seed, "cpu")).fit(**FIT)
        assert_same(net, alone)
