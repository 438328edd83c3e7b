import numpy as np
import pytest
from training_kit import classes, distance, everything, small, values

import mlpcore
from mlpcore import SGD
from mlpcore.training import evaluation
from mlpcore.training.splitting import split

X, Y = values()


def held_rows(labels, fraction, loss="cross_entropy", seed=0):
    x, net = np.zeros((len(labels), 4)), small(seed=seed)
    problem = net._problem(x, loss, None, None)
    kept, held = (
        next(iter(part.subsets.values()))
        for part in split(problem, problem.dataset(x, labels), fraction)
    )
    assert sorted([*kept, *held]) == list(range(len(labels)))
    return held


@pytest.mark.parametrize("soft", [False, True])
def test_rows_sorted_by_class_are_split_shuffled_and_stratified(soft):
    labels = np.repeat([0, 1, 2], [100, 50, 10])
    y = np.eye(3)[labels] if soft else labels
    first, again, other = (held_rows(y, 0.2, seed=seed) for seed in (0, 0, 1))
    assert np.bincount(labels[first]).tolist() == [20, 10, 2]
    assert first.tolist() == again.tolist() != other.tolist()


def test_the_only_row_of_a_class_is_trained_on():
    labels = np.array([0] * 8 + [1, 2])
    assert set(labels[held_rows(labels, 0.7)]) == {0}


def test_a_regression_split_is_random_and_never_empty():
    assert 20 < held_rows(Y, 0.5, "mse").mean() < 40
    assert [len(held_rows(Y, fraction, "mse")) for fraction in (1e-6, 0.99999)] == [1, 59]


def test_held_out_rows_are_judged_and_not_trained_on():
    held, net, twin = held_rows(Y, 0.25, "mse"), small(), small()
    history = net.fit(X, Y, epochs=3, batch_size=7, validation=0.25)
    twin.fit(np.delete(X, held, 0), np.delete(Y, held, 0), epochs=3, batch_size=7)
    assert everything(net) == everything(twin)
    assert history.validation_loss[-1] == pytest.approx(np.mean((net(X) - Y)[held] ** 2))


@pytest.mark.parametrize(("patience", "epochs_run"), [(100, 10), (2, 5), (1, 4)])
def test_the_best_epoch_is_restored_with_its_optimizer_state(patience, epochs_run, compile):
    net, third = small(compile=compile), small(compile=compile)
    third.fit(X, Y, epochs=3)
    history = net.fit(X, Y, epochs=10, validation=(X, third(X)), patience=patience)
    assert (history.best_epoch, len(history.loss)) == (2, epochs_run)
    assert everything(net) == everything(third)
    np.testing.assert_array_equal(net(X), third(X))


@pytest.fixture
def in_pieces(monkeypatch):
    return lambda: monkeypatch.setattr(evaluation, "CALL_WORK", 1)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("options", [{}, {"norm": "batch"}, {"dropout": 0.5}])
def test_pieces_give_what_the_whole_does(options, weighted, in_pieces):
    net, (x, y) = small(dtype="float64", **options), classes(301)
    weight = np.maximum(0, np.arange(301) - 100) if weighted else None

    def results():
        history = net.copy().fit(x, y, "cross_entropy", SGD(0), 1, validation=(x, y, weight))
        slopes = net.gradients(x, y, "cross_entropy", sample_weight=weight)
        return slopes | {"validation": np.array(history.validation_loss)}

    whole = results()
    in_pieces()
    assert distance(results(), whole) < 1e-14


@pytest.mark.parametrize(
    ("loss", "is_split"),
    [
        (lambda xp, output, y: xp.abs(output - y), True),
        (lambda xp, output, y: (output - xp.mean(output, axis=0) - y) ** 2, False),
        (lambda xp, output, y: output * output.shape[0], False),
        (lambda xp, output, y: output * xp.arange(output.shape[0])[:, None], False),
        (lambda xp, output, y: xp.take(output, xp.argmax(y, axis=1), axis=0), False),
    ],
)
@pytest.mark.parametrize("weight", [None, np.arange(301)])
def test_a_loss_that_looks_across_rows_is_never_split(loss, is_split, weight, in_pieces):
    net, (x, y) = small(dtype="float64", compile=False), values(301)
    whole = net.gradients(x, y, loss, sample_weight=weight)
    in_pieces()
    assert distance(net.gradients(x, y, loss, sample_weight=weight), whole) < 1e-14
    problem = net._problem(x, loss, None, None)
    assert problem.task(problem.dataset(x, y, weight)).rows_are_independent == is_split


def test_lbfgs_in_pieces_takes_the_same_path(in_pieces):
    whole, pieced, (x, y) = small(dtype="float64"), small(dtype="float64"), values(301)
    whole.fit(x, y, optimizer=mlpcore.LBFGS(), epochs=10)
    in_pieces()
    pieced.fit(x, y, optimizer=mlpcore.LBFGS(), epochs=10)
    assert distance(whole.state_dict(), pieced.state_dict()) < 1e-10
