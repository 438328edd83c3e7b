import _thread
import pickle
import signal

import numpy as np
import pytest
from training_kit import weights

import mlpcore
from mlpcore import MLP, SGD, Adam, Ensemble
from mlpcore.training.data import Dataset

X = np.random.default_rng(0).normal(size=(96, 4)).astype(np.float32)
Y = X[:, :2] * 2


def member(seed, **options):
    return MLP([4, 16, 2], norm="batch", dropout=0.1, seed=seed, **options)


def three(**options):
    return Ensemble([member(seed, **options) for seed in range(3)])


@pytest.mark.parametrize("threads", [1, 3])
def test_each_member_is_the_network_trained_alone(threads, compile):
    ensemble, shared = three(compile=compile), {"epochs": 3, "batch_size": 32}
    optimizers, rows = [Adam(0.1), Adam(0.01), Adam(0.001)], [range(n, n + 64) for n in range(3)]
    histories = ensemble.fit(X, Y, optimizer=optimizers, rows=rows, threads=threads, **shared)
    for seed in range(3):
        alone = member(seed, compile=compile)
        history = alone.fit(X, Y, optimizer=optimizers[seed], rows=rows[seed], **shared)
        assert weights(ensemble[seed]) == weights(alone)
        assert histories[seed].loss == history.loss


def test_outputs_mean_and_spread_follow_the_members(compile):
    ensemble = three(compile=compile)
    for change in (lambda: None, lambda: ensemble.fit(X, Y), lambda: ensemble[1].fit(X, -Y)):
        change()
        for x in (X, X[0], X.reshape(8, 12, 4)):
            each = np.stack([network.eager(x) for network in ensemble])
            np.testing.assert_allclose(ensemble.outputs(x), each, atol=1e-5)
            np.testing.assert_allclose(ensemble(x), each.mean(axis=0), atol=1e-5)
            np.testing.assert_allclose(ensemble.spread(x), each.std(axis=0), atol=1e-5)


def test_results_have_the_library_of_the_input():
    torch, ensemble = pytest.importorskip("torch"), three()
    for method in (ensemble, ensemble.outputs, ensemble.spread):
        torch.testing.assert_close(method(torch.from_numpy(X)), torch.from_numpy(method(X)))


def test_each_member_may_have_an_iterator_of_its_own():
    ensemble, alone = three(), member(1)
    ensemble.fit(batches=[iter([(X, Y * n)]) for n in range(3)])
    alone.fit([(X, Y)], epochs=1)
    assert weights(ensemble[1]) == weights(alone)


def test_a_list_of_positions_is_shared():
    ensemble, alone = three(), member(2)
    ensemble.fit(X, Y, rows=[5, 6, 7])
    alone.fit(X[5:8], Y[5:8])
    assert weights(ensemble[2]) == weights(alone)


def test_bootstrap_draws_with_replacement_from_each_members_seed(monkeypatch):
    drawn = []
    chosen = Dataset.chosen
    monkeypatch.setattr(Dataset, "chosen", lambda d, rows: drawn.append(rows) or chosen(d, rows))
    for x in (X, X.reshape(8, 12, 4)):
        three().fit(x, Y.reshape(*x.shape[:-1], -1), rows="bootstrap", threads=1, epochs=0)
    assert all(len(rows) == 96 and 45 < len(set(rows)) < 75 for rows in drawn)
    assert len({tuple(rows) for rows in drawn}) == 3


def test_members_without_seeds_resume_on_the_rows_that_they_drew(tmp_path):
    first, restarted = (Ensemble([MLP([4, 5, Y.shape[1]]) for _ in range(2)]) for _ in range(2))
    unbroken, options = first.copy(), {"rows": "bootstrap", "checkpoint": tmp_path / "run.st"}
    first.fit(X, Y, epochs=2, **options)
    restarted.fit(X, Y, epochs=4, **options)
    unbroken.fit(X, Y, epochs=4, rows="bootstrap")
    assert weights(restarted[1]) == weights(unbroken[1])


def test_one_member_diverging_spoils_no_other():
    ensemble, alone = three(), member(2)
    with pytest.raises(mlpcore.DivergenceError, match="member 0"):
        ensemble.fit(X, Y, optimizer=[SGD(1e20), SGD(0.01), SGD(0.01)], threads=1)
    alone.fit(X, Y, optimizer=SGD(0.01))
    assert weights(ensemble[2]) == weights(alone)


def test_ctrl_c_stops_every_member():
    ensemble = three()

    def interrupt(history):
        if len(history.loss) == 2:
            _thread.interrupt_main()

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            ensemble.fit(X, Y, epochs=10**5, callback=[interrupt, None, None], threads=2)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert weights(ensemble[2]) == weights(member(2))  # its turn never came
    assert np.isfinite(ensemble(X)).all()


def test_copies_and_files_train_on_exactly(tmp_path):
    ensemble = three()
    ensemble.fit(X, Y, epochs=2)
    ensemble.save(tmp_path / "all")
    copies = mlpcore.load(tmp_path / "all"), pickle.loads(pickle.dumps(ensemble)), ensemble.copy()
    for each in (ensemble, *copies):
        each.fit(X, Y, epochs=2)
    for each in copies:
        np.testing.assert_array_equal(each.outputs(X), ensemble.outputs(X))


def test_each_member_has_a_checkpoint_of_its_own(tmp_path):
    whole, resumed = three(), three()
    whole.fit(X, Y, epochs=2, checkpoint=tmp_path / "run.safetensors")
    resumed.fit(X, Y, epochs=2, checkpoint=tmp_path / "run.safetensors", callback=pytest.fail)
    np.testing.assert_array_equal(resumed.outputs(X), whole.outputs(X))


def test_a_slice_is_an_ensemble():
    ensemble = three()
    np.testing.assert_allclose(ensemble[1:].outputs(X), ensemble.outputs(X)[1:], atol=1e-6)


def test_unknown_ids_are_refused():
    ensemble = Ensemble([mlpcore.Sequential([mlpcore.Embedding(5, 2)], n_in=1) for _ in range(2)])
    with pytest.raises(ValueError, match="ids from 0 to 4"):
        ensemble([[5]])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Ensemble([]), "list of networks"),
        (lambda: Ensemble([member(0)] * 2), "of its own"),
        (lambda: Ensemble([member(0), member(1, activation="tanh")]), "member 1 differs"),
        (lambda: three().fit(X, Y, optimizer=[Adam()]), "1 items for 3 members"),
        (lambda: three().fit(iter([(X, Y)])), "iterator"),
        (lambda: three().fit(batches=iter([(X, Y)])), "iterator"),
        (lambda: three().fit(batches=[iter([(X, Y)])] * 3), "iterator"),
        (lambda: three().fit(X, batches=[[(X, Y)]] * 3), "in place of x"),
        (lambda: three().fit(), "in place of x"),
        (lambda: three().fit(X, Y, stop=True), "stop must be a function"),
        (lambda: three().fit([(X, Y)], rows="bootstrap"), "needs x as an array"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


def test_the_mean_has_derivatives():
    ensemble = mlpcore.Ensemble([mlpcore.MLP([2, 4, 1], "tanh", seed=s) for s in range(2)])
    x = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)
    expected = np.mean([member.jacobian(x)[:, :, 1] for member in ensemble], axis=0)
    np.testing.assert_allclose(mlpcore.derivative(ensemble, 1)(x), expected, atol=1e-6)
