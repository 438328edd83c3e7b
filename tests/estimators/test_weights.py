import numpy as np
import pytest
from sklearn.utils.class_weight import compute_sample_weight
from table_kit import PLAIN, RECIPE, numbers

from mlpcore.estimators import MLPClassifier, MLPRegressor

X = numbers()
RARE = np.where(X[:, 0] > 1, "rare", "usual")


def test_a_whole_weight_is_that_many_rows():
    x, counts = X[:40], np.arange(40) % 3
    weighted = MLPRegressor(**PLAIN).fit(x, x[:, 0], counts)
    repeated = MLPRegressor(**PLAIN).fit(x.repeat(counts, 0), x[:, 0].repeat(counts))
    np.testing.assert_allclose(weighted.predict(x), repeated.predict(x), atol=1e-4)


def test_rows_of_weight_zero_do_not_count(options):
    weights = np.arange(201) % 2
    x, y = X[:201], np.where(weights, X[:201, 0], 1e300)
    assert MLPRegressor(**options).fit(x, y, weights).score(x, x[:, 0]) > 0.95


@pytest.mark.parametrize("unit", [1, 1e-60])
def test_weights_decide_between_rows_that_disagree(unit):
    x, y = np.tile(X[:128], (2, 1)), np.repeat([0.0, 1.0], 128)
    model = MLPRegressor(**RECIPE).fit(x, y, unit * (1 + 8 * y))
    assert model.predict(x).mean() == pytest.approx(0.9, abs=0.07)


@pytest.mark.parametrize("class_weight", ["balanced", {"rare": 5}])
def test_class_weights_are_scikit_learns(class_weight):
    by_class = MLPClassifier(class_weight=class_weight, **PLAIN).fit(X, RARE)
    by_row = MLPClassifier(**PLAIN).fit(X, RARE, compute_sample_weight(class_weight, RARE))
    np.testing.assert_allclose(by_class.predict_proba(X), by_row.predict_proba(X), atol=1e-6)


def test_a_piece_of_a_stream_may_lack_a_weighted_class():
    model = MLPClassifier(class_weight={"rare": 5}, **PLAIN)
    model.partial_fit(X, ["usual"] * len(X), classes=["rare", "usual"])
    assert model.t_ == len(X)


@pytest.mark.parametrize("class_weight", ["even", {"rear": 5}, {"rare": -1}, [{}, {}]])
def test_wrong_class_weights_are_refused(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        MLPClassifier(class_weight=class_weight).fit(X, RARE)
