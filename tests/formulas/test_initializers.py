import numpy as np
import pytest
from scipy import stats

from mlpcore import formulas
from mlpcore.backends.dispatch import to_host
from mlpcore.formulas.initializers import BY_NAME

N_IN, N_OUT = 1000, 10


def uniform(bound):
    return stats.uniform(-bound, 2 * bound)


DISTRIBUTIONS = {
    "xavier_uniform": uniform(np.sqrt(6 / 1010)),
    "xavier_normal": stats.norm(0, np.sqrt(2 / 1010)),
    "he_uniform": uniform(0.0447 * np.sqrt(3)),
    "he_normal": stats.norm(0, 0.0447),
    "lecun_uniform": uniform(np.sqrt(3 / 1000)),
    "lecun_normal": stats.norm(0, np.sqrt(1 / 1000)),
    "truncated_normal": stats.truncnorm(-2, 2, 0, np.sqrt(1 / 1000) / stats.truncnorm(-2, 2).std()),
    "orthogonal": stats.norm(0, np.sqrt(1 / 1000)),
    "siren": uniform(np.sqrt(6 / 1000)),
}


@pytest.mark.parametrize("name", BY_NAME)
def test_distribution(name, place):
    weight = to_host(getattr(formulas, name)(place.xp, N_IN, N_OUT, 0))
    assert weight.shape == (N_OUT, N_IN)
    assert weight.std() == pytest.approx(DISTRIBUTIONS[name].std(), rel=0.02)
    assert stats.kstest(weight.ravel(), DISTRIBUTIONS[name].cdf).pvalue > 0.01
    np.testing.assert_array_equal(weight, BY_NAME[name](np, N_IN, N_OUT, 0))
    assert not np.array_equal(weight, BY_NAME[name](np, N_IN, N_OUT, 1))


def test_truncation_does_not_shrink_the_deviation():
    weight = formulas.truncated_normal(np, 500, 500, 0, std=1)
    assert weight.std() == pytest.approx(1, abs=0.005)
    assert np.abs(weight).max() < 2.28


@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (5, 5), (1, 1)])
def test_orthogonal(shape):
    weight = formulas.orthogonal(np, *shape, 0, gain=2)
    np.testing.assert_allclose(np.linalg.svd(weight, compute_uv=False), 2)


def test_the_first_siren_layer_carries_the_frequency():
    assert 14.9 < np.abs(formulas.siren(np, 2, 500, 0, first=True)).max() <= 15
