"""The rare branch of the guard on updates."""

import numpy as np
import pytest

from mlpcore import MLP, SGD, DivergenceError

X = np.random.default_rng(0).standard_normal((5, 300))


@pytest.mark.parametrize("column", [0, 21, 299])
def test_one_update_that_overflows_among_finite_ones_is_not_written(vector_bits, column):
    """The loss is finite, since the huge input meets weights of zero."""
    net, x = MLP([300, 130], seed=0), X.copy()
    before = net.state_dict()["0.weight"].copy()
    before[:, column], x[1, column] = 0, 3e38
    net.load_state_dict({"0.weight": before}, strict=False)
    with pytest.raises(DivergenceError):
        net.step(x, np.full((5, 130), 1e4), optimizer=SGD(0.1))
    after = net.state_dict()["0.weight"]
    assert np.isfinite(after).all()
    np.testing.assert_array_equal(after[:, column], 0)
