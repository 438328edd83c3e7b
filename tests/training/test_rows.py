"""`fit(rows=)`: training on some of the rows, without a copy."""

import numpy as np
import pytest
from training_kit import classes, everything, small

import mlpcore

X, Y = classes(rows=90)
MASK = (Y != 0) | (np.arange(90) % 5 == 0)  # which makes one class rare


@pytest.mark.parametrize("rows", [MASK, np.flatnonzero(MASK).tolist()], ids=["mask", "positions"])
@pytest.mark.parametrize("targets", [Y, np.eye(3)[Y]], ids=["labels", "probabilities"])
@pytest.mark.parametrize(
    "options",
    [{}, {"validation": 0.3}, {"class_weight": "balanced"}, {"optimizer": mlpcore.LBFGS()}],
    ids=str,
)
def test_it_trains_as_a_copy_of_those_rows_does(rows, targets, options):
    net, other = small(), small()
    options = options | {"loss": "cross_entropy", "epochs": 3, "batch_size": 16}
    history = net.fit(X, targets, rows=rows, **options)
    expected = other.fit(X[rows], targets[rows], **options)
    assert everything(net) == everything(other)
    assert history.validation_loss == expected.validation_loss


def test_positions_keep_their_order_and_repeats():
    rows, net, other = [7, 3, 3, 80, 1], small(), small()
    net.fit(X, Y, "cross_entropy", batch_size=2, rows=rows)
    other.fit(X[rows], Y[rows], "cross_entropy", batch_size=2)
    assert everything(net) == everything(other)


def test_a_repeated_row_is_not_both_learned_and_held_out():
    x, y = np.zeros((50, 4)), np.outer(np.arange(50), np.ones(3))
    history = small().fit(x, y, "mae", mlpcore.SGD(0), 1, rows=[1, 2] * 9, validation=0.5)
    assert sorted(history.loss + history.validation_loss) == pytest.approx([1, 2])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "chooses no rows"),
        (np.zeros(90, bool), "chooses no rows"),
        (MASK[:9], r"mask of 90 truth values, not bool of shape \(9,\)"),
        ([1.5], "whole positions"),
        ([-1, 2], "from 0 to 89"),
        ([90], "from 0 to 89"),
    ],
)
def test_bad_rows_are_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        small().fit(X, Y, "cross_entropy", rows=rows)


def test_an_iterable_has_no_rows():
    with pytest.raises(TypeError, match="no rows to choose"):
        small().fit([(X, Y)], loss="cross_entropy", rows=[0])


def test_only_the_chosen_rows_weights_count():
    with pytest.raises(ValueError, match="every row has weight 0"):
        small().fit(X, Y, "cross_entropy", rows=MASK, sample_weight=~MASK)
