import numpy as np
import pytest
from table_kit import RECIPE, numbers, r2

from mlpcore.estimators import MLPRegressor

X = numbers()


@pytest.mark.parametrize(("offset", "slope"), [(1e5, 1e3), (0, 1e-4), (0, 1e200)])
def test_a_target_in_any_units(offset, slope):
    y = offset + slope * X[:, 0]
    assert r2(MLPRegressor(**RECIPE).fit(X, y).predict(X), y) > 0.99


def test_without_quantiles_nothing_is_calibrated(shop_model):
    assert shop_model._state.task.shifts is None


def test_a_constant_target_is_exact():
    assert MLPRegressor(**RECIPE).fit(X, [0.1] * len(X)).predict(X[:2]).tolist() == [0.1, 0.1]


def test_targets_of_different_sizes_are_each_learned():
    y = X[:, :2] * [1e6, 1e-6]
    found = MLPRegressor(**RECIPE).fit(X, y).predict(X)
    assert min(r2(found[:, i], y[:, i]) for i in range(2)) > 0.99


def test_quantiles_cover_their_share_in_the_order_asked():
    def table(seed):
        x = numbers(3000, seed)
        return x, 100 + x[:, 0] + np.random.default_rng(seed + 9).exponential(size=3000)

    model = MLPRegressor(quantiles=[0.9, 0.1, 0.5], n_members=4, random_state=0).fit(*table(0))
    x, y = table(1)
    found = model.predict_quantiles(x)
    np.testing.assert_allclose((y[:, None] < found).mean(axis=0), [0.9, 0.1, 0.5], atol=0.06)
    assert (np.diff(found[:, [1, 2, 0]]) >= 0).all()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"quantiles": [10, 90]}, "between 0 and 1"),
        ({"loss": "huber"}, "unknown loss"),
        ({"loss": "poisson"}, "never negative"),
        ({"activation": "sigmoid"}, "logistic"),
        ({"hidden_layer_sizes": (0,)}, "hidden_layer_sizes"),
        ({"n_iter_no_change": 0}, "n_iter_no_change"),
        ({"beta_2": 1}, "beta_2 must be"),
        ({"epsilon": -1}, "epsilon must be"),
        ({"n_members": 0}, "n_members"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"max_time": 0}, "max_time"),
    ],
)
def test_wrong_parameters_are_named(wrong, message):
    with pytest.raises(ValueError, match=message):
        MLPRegressor(**wrong).fit(X, X[:, 0])


def test_quantiles_of_a_small_noisy_table_are_not_too_narrow():
    x = numbers(2060)
    y = x[:, 0] + np.random.default_rng(1).normal(size=len(x))
    model = MLPRegressor(quantiles=[0.1, 0.9], random_state=0).fit(x[:60], y[:60])
    low, high = model.predict_quantiles(x[60:]).T
    assert 0.65 < np.mean((low < y[60:]) & (y[60:] < high)) < 0.95


def test_a_blank_among_numbers_is_a_missing_number():
    records = [{"a": value if i % 20 else ""} for i, value in enumerate(X[:, 0].tolist())]
    model = MLPRegressor(**RECIPE).fit(records, X[:, 0])
    assert model.predict([{"a": -0.77}, {"a": 0.77}]) == pytest.approx([-0.77, 0.77], abs=0.15)
