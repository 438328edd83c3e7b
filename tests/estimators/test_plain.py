"""From the same first weights, a plain network follows scikit-learn's epoch by epoch."""

import numpy as np
import pytest
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from table_kit import PLAIN, numbers

from mlpcore import estimators
from mlpcore.estimators import MLPClassifier, MLPRegressor, plain

X = numbers()
BANDS = np.digitize(X[:, 0], [-0.5, 0.5])
SGD = {"solver": "sgd"}


def pair(name, y, monkeypatch, weights=None, **given):
    """Ours and theirs, after the same training."""
    given = PLAIN | {"shuffle": False, "max_iter": 8, "batch_size": 100, "alpha": 0.5} | given
    theirs, start = getattr(neural_network, name)(**given), {}
    draw, build = theirs._init_coef, plain.build

    def note(*arguments):
        weight, bias = draw(*arguments)
        start.update({f"{len(start) + 1}.weight": weight.T.copy(), f"{len(start) + 1}.bias": +bias})
        return weight, bias

    def build_alike(*arguments):
        network = build(*arguments)
        network.load_state_dict(start)
        return network

    monkeypatch.setattr(theirs, "_init_coef", note)
    monkeypatch.setattr(plain, "build", build_alike)
    theirs.fit(X, y, *([] if weights is None else [weights]))
    return getattr(estimators, name)(**given).fit(X, y, weights), theirs


@pytest.mark.parametrize(
    ("name", "y", "given"),
    [
        ("MLPClassifier", BANDS, {}),
        ("MLPClassifier", BANDS, {"weights": 1 + np.arange(256) % 3}),
        ("MLPClassifier", X[:, 0] > 0, {"activation": "logistic", "beta_1": 0.5}),
        ("MLPClassifier", (X > 0) * 1, SGD | {"activation": "tanh"}),
        ("MLPRegressor", X[:, 0], SGD | {"nesterovs_momentum": False}),
        ("MLPRegressor", X[:, 0], SGD | {"learning_rate": "invscaling", "momentum": 0}),
        ("MLPRegressor", X[:, 0], SGD | {"learning_rate": "invscaling"}),
        ("MLPRegressor", X[:, :2], SGD),
        ("MLPRegressor", BANDS, SGD | {"loss": "poisson"}),
        ("MLPRegressor", X[:, 0], {"tol": 0.01, "n_iter_no_change": 2, "max_iter": 50}),
        (
            "MLPRegressor",
            X[:, 0],
            SGD | {"learning_rate": "adaptive", "tol": 0.01, "n_iter_no_change": 1, "max_iter": 50},
        ),
    ],
)
def test_training_and_attributes_match(name, y, given, monkeypatch):
    ours, theirs = pair(name, y, monkeypatch, **given)
    for attribute in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_"):
        assert getattr(ours, attribute) == getattr(theirs, attribute)
    for attribute in ("loss_curve_", "loss_", "best_loss_"):
        np.testing.assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), rtol=1e-3)
    found, expected = ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_
    for own, their in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, their, atol=2e-3)
    method = "predict_proba" if name == "MLPClassifier" else "predict"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=5e-3)


def test_lbfgs_reaches_the_same_minimum(monkeypatch):
    convex = {"solver": "lbfgs", "hidden_layer_sizes": (), "max_iter": 200, "alpha": 5}
    ours, theirs = pair("MLPClassifier", BANDS, monkeypatch, **convex)
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=1e-4)


def test_early_stopping_keeps_the_best_epoch():
    x_val = numbers(seed=1)
    model = MLPRegressor(**PLAIN | {"max_iter": 10})
    model.fit(X, X[:, 0], X_val=x_val, y_val=x_val[:, 0] / 2)
    assert np.argmax(model.validation_scores_) < model.n_iter_ - 1
    assert model.score(x_val, x_val[:, 0] / 2) == pytest.approx(model.best_validation_score_)


def test_running_out_of_epochs_warns_at_the_users_line(capsys):
    with pytest.warns(ConvergenceWarning) as caught:
        model = MLPRegressor(**PLAIN | {"max_iter": 2, "verbose": True}).fit(X, X[:, 0])
    assert caught[0].filename == __file__
    assert capsys.readouterr().out.splitlines()[1] == f"Iteration 2, loss = {model.loss_:.8f}"


def test_assigned_weights_are_used():
    model = MLPRegressor(**PLAIN).fit(X, X[:, 0])
    model.coefs_ = [np.zeros((3, 16)), np.ones((16, 1))]
    model.intercepts_ = [np.ones(16), [0.5]]
    assert model.predict(X[:1]) == 16.5


def test_the_recipe_explains_that_it_has_no_such_attributes(shop_model):
    with pytest.raises(AttributeError, match="hidden_layer_sizes"):
        _ = shop_model.coefs_
    assert not hasattr(MLPClassifier(), "coefs_")


def test_members_of_a_plain_network_are_not_ignored_in_silence():
    with pytest.warns(UserWarning, match="n_members is ignored"):
        MLPRegressor(**PLAIN, n_members=3).fit(X, X[:, 0])
