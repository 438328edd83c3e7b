import pytest
from training_kit import distance, small, values, weights

import mlpcore

X, Y = values()


def test_weights_and_statistics_move_by_the_share(compile):
    net, other = (small(norm="batch", dtype="float64", seed=s, compile=compile) for s in (0, 1))
    for tau in (0.25, 0.5):
        other.step(X, Y)
        net(X)  # packs weights, which must not go stale
        old, new = net.state_dict(), other.state_dict()
        net.blend(other, tau)
        expected = {key: (1 - tau) * old[key] + tau * new[key] for key in old}
        expected["1.num_batches_tracked"] = new["1.num_batches_tracked"]
        assert distance(net.state_dict(), expected) < 1e-15
        assert net(X) == pytest.approx(net.eager(X))


def test_the_ends_are_exact():
    net, other = small(), small(seed=1)
    before = weights(net)
    net.blend(other, 0)
    assert weights(net) == before
    net.blend(other, 1)
    assert weights(net) == weights(other)


def test_averaged_training_goes_on_from_the_blend():
    net, other, still = small(), small(seed=1), mlpcore.SGD(0, average=0.5)
    net.step(X, Y, optimizer=still)
    net.blend(other, 1)
    net.step(X, Y, optimizer=still)
    assert weights(net) == weights(other)


@pytest.mark.parametrize(
    ("other", "tau", "message"),
    [
        (small(), 1.5, "tau must be"),
        (small(), -0.5, "tau must be"),
        (small(dtype="float64"), 0.5, r"'0.weight' is float32.* here, and float64"),
        ({}, 0.5, "takes a network"),
    ],
)
def test_wrong_use_is_named(other, tau, message):
    with pytest.raises((ValueError, TypeError), match=message):
        small().blend(other, tau)
