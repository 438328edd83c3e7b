"""The order of an epoch's rows is a permutation, as likely as any other, on every device."""

from collections import Counter
from math import factorial

import numpy as np
import pytest
from gpu_support.fixtures import card, machine  # noqa: F401
from scipy import stats
from training_kit import permutation

from mlpcore.backends import dispatch, programs
from mlpcore.randomness import order_keys
from mlpcore.training.order import Shuffle

# ruff: noqa: F811


def permutations(length, count):
    return permutation(length, order_keys(0, 0, 0, count)[:, None]).astype(int)


def test_every_row_comes_once():
    for length in [*range(1, 70), 127, 128, 129, 1000, 65_535, 65_537]:
        assert (np.sort(permutations(length, 3)) == np.arange(length)).all(), length


@pytest.mark.parametrize("length", [2, 3, 4, 5])
def test_all_orders_of_a_few_rows_are_equally_likely(length):
    counts = Counter(map(tuple, permutations(length, 30 * factorial(length)).tolist()))
    assert len(counts) == factorial(length)
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.parametrize("length", [1024, 1025, 1500, 2047])
def test_neither_a_row_nor_its_neighbour_follows_from_the_place(length):
    found = permutations(length, 300)
    for other in (np.arange(length), np.roll(found, 1, axis=1)):
        cells = found * 8 // length * 8 + other * 8 // length
        assert stats.chi2_contingency(np.bincount(cells.ravel()).reshape(8, 8)).pvalue > 1e-3
    assert np.mean(np.abs(np.diff(found)) == 1) < 2 * 2 / length


@pytest.mark.parametrize("length", [60_000, 65_536, 66_000])
def test_batches_of_sorted_classes_vary_as_random_ones_do(length):
    """Too little variation would mean a pattern, as too much would."""
    labels = permutations(length, 10)[:, :60_000] < length // 2
    variance = labels.reshape(-1, 100).sum(axis=1).var()
    assert 0.92 < variance / 25 < 1.08


def shuffled_at(place, compiled, subset):
    shuffle = Shuffle(37, 2, subset, place, compiled)
    run = shuffle.anew(order_keys(1, 2, 3, 2))
    run.frame.run(run.steps)
    return dispatch.to_host(shuffle.rows)


@pytest.mark.parametrize("subset", [None, np.arange(74)[::-2]], ids=["all", "subset"])
def test_devices_agree(card, subset):
    pytest.importorskip("triton")
    expected = permutation(37, order_keys(1, 2, 3, 2)[:, None]).ravel()
    expected = expected if subset is None else subset[expected]
    for place, compiled in (
        (dispatch.CPU, True),
        (dispatch.CPU, False),
        (card, programs.Everywhere()),
    ):
        assert shuffled_at(place, compiled, subset).tolist() == expected.tolist()
