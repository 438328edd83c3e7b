"""The search for the worst point, on a network that gives 0: the error is then |f| itself."""

import numpy as np
import pytest

import mlpcore
from mlpcore.approximation import worst
from mlpcore.approximation.box import Box
from mlpcore.approximation.target import Target


def distance(x, point):
    return np.linalg.norm(x - point, axis=1)


@pytest.mark.parametrize(
    ("dimensions", "f"),
    [
        (1, lambda x: np.exp(-np.sqrt(distance(x, 0.377)))),
        (1, lambda x: np.maximum(0.9 * np.sin(99 * x[:, 0]), 1 - distance(x, 0.61) / 2e-5)),
        (3, lambda x: np.exp(-distance(x, [0.2, 0.7, 0.4]))),
        (6, lambda x: np.exp(-500 * distance(x, [1, 0, 1, 1, 0, 0]))),
        (4, lambda x: np.exp(-50 * distance(x, [1, 0, 0.37, 1]))),
        (6, lambda x: np.exp(-(distance(x, [0.2, 0.7, 0.4, 0.9, 0.1, 0.6]) ** 2))),
    ],
    ids=["cusp", "spike among waves", "kink", "corner", "edge", "smooth"],
)
def test_a_peak_of_height_1_is_found(dimensions, f):
    zero = mlpcore.MLP([dimensions, 1], dtype="float64", compile=False, seed=0)
    zero.load_state_dict({key: 0 * value for key, value in zero.state_dict().items()})
    target = Target(f, Box.of([(0, 1)] * dimensions), 1)
    effort, known = worst.Effort(1 << 18, 128, 60), np.full((1, dimensions), 0.5)
    found = worst.search(target, zero, known, effort, np.random.default_rng(0))
    assert 0.995 < found.ratio <= 1
    assert f(found.points[:1]) == found.misses[0]
