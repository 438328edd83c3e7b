import numpy as np
import pytest
from training_kit import classes, distance, everything, is_finite, small, values, weights

import mlpcore

X, LABELS = classes()
SIZES = np.bincount(LABELS)


def test_a_weight_counts_like_repeating_the_row(compile):
    net, repeats = small(dtype="float64", compile=compile), np.arange(60) % 4
    weighted = net.gradients(X, LABELS, "cross_entropy", sample_weight=repeats)
    repeated = net.gradients(X.repeat(repeats, 0), LABELS.repeat(repeats), "cross_entropy")
    assert distance(weighted, repeated) < 1e-14


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_last_batch_of_zero_weight_is_harmless(shuffle, compile):
    net, (x, y) = small(compile=compile), values(201)
    options = {"batch_size": 200, "sample_weight": np.arange(201) % 2, "shuffle": shuffle}
    history = net.fit(x, y, epochs=20, **options)
    assert history.loss[-1] < history.loss[0]
    assert is_finite(net)


def test_a_batch_of_zero_weight_moves_nothing(compile):
    net = small(norm="batch", compile=compile)
    net.step(X, LABELS, "cross_entropy", mlpcore.AdamW(), sample_weight=np.ones(60))
    before = weights(net)
    assert net.step(X, LABELS, "cross_entropy", mlpcore.AdamW(), sample_weight=np.zeros(60)) == 0
    assert weights(net) == before


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize(
    ("class_weight", "table"),
    [([1, 2, 0], [1, 2, 0]), ({1: 5}, [1, 5, 1]), ("balanced", 1 / SIZES)],
)
def test_class_weights_multiply_sample_weights(class_weight, table, soft):
    net, own, y = small(dtype="float64"), np.arange(60), np.eye(3)[LABELS] if soft else LABELS
    found = net.gradients(X, y, "cross_entropy", sample_weight=own, class_weight=class_weight)
    expected = net.gradients(X, y, "cross_entropy", sample_weight=own * np.take(table, LABELS))
    assert distance(found, expected) < 1e-14


def test_a_step_takes_class_weights_for_itself_alone():
    net, still = small(), mlpcore.SGD(0)
    each = mlpcore.formulas.cross_entropy(np, net(X), LABELS)
    first = net.step(X, LABELS, "cross_entropy", still, class_weight=[0, 1, 0])
    assert first == pytest.approx(each[LABELS == 1].mean())
    assert net.step(X, LABELS, "cross_entropy", still) == pytest.approx(each.mean())


def test_class_weights_for_one_logit():
    net, y = mlpcore.MLP([4, 1], dtype="float64", seed=0), LABELS == 0
    found = net.gradients(X, y, "binary_cross_entropy", class_weight={1: 3})
    expected = net.gradients(X, y, "binary_cross_entropy", sample_weight=1 + 2 * y)
    assert distance(found, expected) < 1e-14


@pytest.mark.parametrize("tiny", [1e-39, 1e-60])
def test_weights_too_small_to_read_are_refused_by_every_call(tiny):
    net, weight = small(), np.full(60, tiny)
    message = f"weight 0 in float32: the largest is {tiny}.*divide the weights by it"
    before = everything(net)
    for call in (
        lambda: net.fit(X, LABELS, "cross_entropy", sample_weight=weight),
        lambda: net.fit([(X, LABELS, weight)], loss="cross_entropy"),
        lambda: net.step(X, LABELS, "cross_entropy", sample_weight=weight),
        lambda: net.gradients(X, LABELS, "cross_entropy", sample_weight=weight),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert everything(net) == before
