"""`fit(stop=)`: ending a run from outside, within an epoch if need be."""

import itertools

import pytest
from training_kit import everything, small, values

import mlpcore

X, Y = values()
BATCHES = [(X[i : i + 20], Y[i : i + 20]) for i in (0, 20, 40)]


def at_question(number):
    asked = itertools.count(1)
    return lambda: next(asked) == number


@pytest.mark.parametrize(("question", "epochs"), [(1, 0), (3, 1), (4, 1)])
def test_it_is_asked_after_each_call_and_only_whole_epochs_are_reported(question, epochs):
    net, other = small(compile=False), small(compile=False)  # a call is then one step
    history = net.fit(X, Y, batch_size=20, shuffle=False, stop=at_question(question))
    for x, y in (BATCHES * 2)[:question]:
        other.step(x, y)
    assert len(history.loss) == epochs
    assert everything(net)[0] == everything(other)[0]


def test_it_stops_an_endless_iterable():
    net = small()
    net.fit(itertools.cycle(BATCHES), stop=at_question(7))
    assert everything(net)[1]["step"] == 7


def test_it_stops_lbfgs_after_an_iteration():
    assert len(small().fit(X, Y, optimizer=mlpcore.LBFGS(), stop=at_question(2)).loss) == 2


def test_a_checkpoint_goes_on_from_within_the_epoch(tmp_path):
    net, whole = small(), small()
    options = {"batch_size": 7, "checkpoint": tmp_path / "run"}
    assert len(net.fit(X, Y, stop=at_question(3), **options).loss) == 1
    assert net.fit(X, Y, **options).loss == whole.fit(X, Y, batch_size=7).loss
    assert everything(net) == everything(whole)


def test_it_must_be_a_function():
    with pytest.raises(TypeError, match="stop must be a function"):
        small().fit(X, Y, stop=True)
