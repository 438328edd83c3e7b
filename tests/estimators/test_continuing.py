"""Training that goes on, and training that ends early."""

import itertools
import time

import numpy as np
import pytest
from table_kit import PLAIN, RECIPE, numbers

import mlpcore
from mlpcore.estimators import MLPClassifier, MLPRegressor
from mlpcore.estimators.best import Best

X = numbers()
Y = X[:, 0]


def epochs(count, **more):
    return MLPRegressor(**PLAIN | {"max_iter": count} | more)


def test_five_epochs_and_five_more_are_ten(tmp_path):
    expected = epochs(10).fit(X, Y).predict(X)
    warm = epochs(5, warm_start=True).fit(X, Y)
    warm.save(tmp_path / "half")
    streamed = epochs(1)
    for _ in range(10):
        streamed.partial_fit(X, Y)
    for model in (warm.fit(X, Y), mlpcore.load(tmp_path / "half").fit(X, Y), streamed):
        np.testing.assert_array_equal(model.predict(X), expected)
        assert len(model.loss_curve_) == 10


def test_the_recipe_learns_on_from_a_warm_start():
    model = MLPRegressor(**RECIPE, warm_start=True).fit(X, Y)
    assert model.fit(X, -Y).score(X, -Y) > 0.95


def test_a_new_learning_rate_is_followed():
    model = epochs(2, solver="sgd", momentum=0, warm_start=True).fit(X, Y)
    before = model.predict(X)
    model.set_params(learning_rate_init=1e-12).fit(X, Y)
    np.testing.assert_allclose(model.predict(X), before, atol=1e-6)


@pytest.mark.parametrize("change", [{"hidden_layer_sizes": 8}, {"quantiles": [0.5]}])
def test_a_new_shape_is_not_ignored(change):
    model = epochs(2, warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match="warm_start=False"):
        model.set_params(**change).fit(X, Y)


def test_a_stream_may_begin_with_one_row():
    model = MLPRegressor(**RECIPE).partial_fit([[0, 0, 0]], [0])
    for _ in range(60):
        model.partial_fit(X, Y)
    assert model.score(X, Y) > 0.9


def test_a_stream_of_classes(options):
    model, y = MLPClassifier(**options), np.where(Y > 0, "b", "a")
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, y)
    for _ in range(100):
        model.partial_fit(X, y, classes=["b", "a"])
    assert model.score(X, y) > 0.9
    with pytest.raises(ValueError, match="class 'c'"):
        model.partial_fit(X[:1], ["c"])


def test_the_number_of_cores_does_not_change_the_result():
    first, second = (MLPRegressor(n_members=2, random_state=0, n_jobs=n).fit(X, Y) for n in (1, 2))
    np.testing.assert_array_equal(first.predict(X), second.predict(X))


def test_max_time_ends_training(options, monkeypatch):
    whole = MLPRegressor(**options).fit(X, Y)
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)  # a second at each look
    model = MLPRegressor(**options, max_time=20).fit(X, Y)
    assert model.n_iter_ < min(10, whole.n_iter_)
    assert np.isfinite(model.predict(X)).all()


@pytest.fixture
def interrupt(monkeypatch):
    """Ctrl-C, at the third look at the validation rows."""
    check, calls = Best.check, itertools.count(1)

    def interrupted(self):
        if next(calls) == 3:
            raise KeyboardInterrupt
        check(self)

    return lambda: monkeypatch.setattr(Best, "check", interrupted)


def test_an_interrupted_recipe_leaves_the_earlier_fit(interrupt):
    model = MLPRegressor(**RECIPE).fit(X, Y)
    before = model.predict(X)
    interrupt()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, -Y)
    np.testing.assert_array_equal(model.predict(X), before)


def test_an_interrupted_plain_network_is_kept_as_in_scikit_learn(interrupt):
    interrupt()
    with pytest.warns(UserWarning, match="interrupted"):
        model = epochs(50).fit(X, Y, X_val=X, y_val=Y)
    assert model.score(X, Y) == pytest.approx(max(model.validation_scores_))
    assert model.n_iter_ == 3


def test_divergence_is_an_error_that_says_so():
    with pytest.raises(mlpcore.DivergenceError, match="diverged"):
        epochs(50, solver="sgd", learning_rate_init=1e6).fit(X, Y)


def test_verbose_shows_the_members_progress(capsys):
    MLPRegressor(**RECIPE, verbose=True).fit(X, Y)
    assert "member 1/1" in capsys.readouterr().err
