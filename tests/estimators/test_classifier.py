import enum

import numpy as np
import pandas as pd
import pytest
from table_kit import PLAIN, RECIPE, numbers

from mlpcore.estimators import MLPClassifier

X = numbers()
Colour = enum.Enum("Colour", "RED BLUE")


@pytest.mark.parametrize(
    "labels",
    [
        ["no", "yes"],
        [-3, 10**12],
        [False, True],
        [1, "1"],
        list(Colour),
        list(np.array(["2020-01-01", "2021-01-01"], "M8[ns]")),
    ],
    ids=str,
)
def test_labels_come_back_as_they_were_given(labels):
    y = [labels[int(value > 0)] for value in X[:, 0]]
    model = MLPClassifier(**PLAIN, early_stopping=True).fit(X, y)
    assert list(model.predict([[-3, 0, 0], [3, 0, 0]])) == labels
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("dtype", [float, object])
def test_a_continuous_target_is_refused(dtype):
    with pytest.raises(ValueError, match="MLPRegressor"):
        MLPClassifier().fit(X, X[:, 0].astype(dtype))


def test_one_class(options):
    model = MLPClassifier(**options).fit(X, ["only"] * len(X))
    assert model.predict(X[:2]).tolist() == ["only"] * 2
    assert model.predict_proba(X[:2]).tolist() == [[1], [1]]


def test_sorted_rows_with_a_class_of_one_row(options):
    x = X[np.argsort(X[:, 0])]
    y = np.where(x[:, 0] > 1, "high", "low")
    y[0] = "odd"
    stopping = {"early_stopping": True, "batch_size": 16} if options is PLAIN else {}
    model = MLPClassifier(**options, **stopping).fit(x, y)
    assert model.classes_.tolist() == ["high", "low", "odd"]
    assert model.score(x, y) > 0.93


def test_every_class_has_one_row(options):
    assert MLPClassifier(**options).fit(X[:3], list("abc")).predict(X[:3]).tolist() == list("abc")


def test_multi_label(options):
    model = MLPClassifier(**options).fit(X, X > 0)
    assert model.score(X, X > 0) > 0.85
    np.testing.assert_array_equal(model.predict_proba(X) > 0.5, model.predict(X))


def test_multi_output(options):
    y = pd.DataFrame(
        {"sign": np.where(X[:, 0] > 0, "+", "-"), "band": np.digitize(X[:, 1], [0, 1])}
    )
    model = MLPClassifier(**options).fit(X, y)
    assert model.predict([[2, 2, 0]]).tolist() == [["+", 2]]
    assert [head.shape for head in model.predict_proba(X)] == [(256, 2), (256, 3)]
    assert model.score(X, y) > 0.9


def test_probabilities_are_near_the_true_ones():
    x = numbers(3000)
    chance = 1 / (1 + np.exp(-2 * x[:, 0]))
    y = np.random.default_rng(1).random(len(x)) < chance
    found = MLPClassifier(n_members=4, random_state=0).fit(x, y).predict_proba(x)
    assert np.abs(found[:, 1] - chance).mean() < 0.06


def test_the_validation_set_sets_the_confidence():
    y, coin = X[:, 0] > 0, X[:, 1] > 0
    sure, unsure = (
        MLPClassifier(**RECIPE).fit(X, y, X_val=X, y_val=labels).predict_proba(X).max(axis=1)
        for labels in (y, coin)
    )
    assert sure.mean() > 0.9
    assert unsure.mean() < 0.6


def test_a_small_noisy_table_is_not_predicted_with_confidence():
    x = numbers(2060)
    y = x[:, 0] + np.random.default_rng(1).logistic(size=len(x)) > 0
    model = MLPClassifier(random_state=0, warm_start=True)
    for _ in range(2):
        chance = model.fit(x[:60], y[:60]).predict_proba(x[60:])[:, 1]
        assert -np.log(np.where(y[60:], chance, 1 - chance)).mean() < 0.8
