import pickle

import numpy as np
import pandas as pd
import pytest
from import_kit import assert_matches, assert_saves_and_trains, names, rows
from sklearn import preprocessing as scalers
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline

import mlpcore
from mlpcore import ConversionError, from_sklearn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = rows(60, 4, dtype=float) * [1, 10, 0.1, 0] + [0, 50, -3, 7]
TARGETS = {
    "two classes": (MLPClassifier, np.where(X[:, 0] > 0, "yes", "no"), "softmax"),
    "three classes": (MLPClassifier, np.arange(60) % 3 * 10, "softmax"),
    "many labels": (MLPClassifier, X[:, :3] > X[0, :3], "sigmoid"),
    "one number": (MLPRegressor, X[:, 0], "Linear"),
    "two numbers": (MLPRegressor, X[:, :2], "Linear"),
}


def small(kind=MLPRegressor, **settings):
    return kind(hidden_layer_sizes=(7, 5), max_iter=3, random_state=0, **settings)


@pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
@pytest.mark.parametrize("task", TARGETS)
def test_every_task_and_activation(task, activation, dtype):
    kind, y, last = TARGETS[task]
    x = rows(60, 4, dtype=dtype)
    model = small(kind, activation=activation).fit(x, y)
    net = from_sklearn(model, compile=False)
    assert net.dtype == dtype and names(net)[-1] == last
    assert_matches(net, x, getattr(model, "predict_proba", model.predict)(x))


def test_poisson_regression():
    model = small(loss="poisson").fit(x := rows(60, 4), np.arange(60) % 5)
    assert_matches(from_sklearn(model), x, model.predict(x))


@pytest.mark.parametrize(
    "steps",
    [
        [scalers.StandardScaler()],
        [scalers.StandardScaler(with_mean=False), "passthrough"],
        [scalers.StandardScaler(with_std=False), scalers.MaxAbsScaler()],
        [scalers.MinMaxScaler((-2, 3), clip=True)],
        [make_pipeline(scalers.RobustScaler(), scalers.MinMaxScaler())],
        [scalers.RobustScaler(with_centering=False, unit_variance=True)],
    ],
)
def test_behind_scalers(steps, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = make_pipeline(*steps, small()).fit(frame[:20], X[:20, 0])
    net = from_sklearn(model)
    assert_matches(net, X, model.predict(frame))
    assert_saves_and_trains(net, X, tmp_path)


def test_a_classifier_trains_on_and_its_scaler_stays():
    y = (X[:, 1] > 50).astype(int)
    model = make_pipeline(scalers.StandardScaler(), small(MLPClassifier)).fit(X, y)
    before, net = pickle.dumps(model), from_sklearn(model, dtype="float32", seed=0)
    net.fit(X, y, loss="cross_entropy", optimizer=mlpcore.AdamW(0.03), epochs=60, progress=False)
    assert (net(X).argmax(1) == y).mean() > 0.95 > model.score(X, y)
    np.testing.assert_array_equal(net.state_dict()["0.mean"], X.mean(0).astype(np.float32))
    assert pickle.dumps(model) == before


class Shifted(MLPRegressor):
    def predict(self, x):
        return super().predict(x) + 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(PCA(), small()), "PCA at step 'pca': the steps before the network can be"),
        (make_pipeline(scalers.StandardScaler(), Ridge()), "Ridge at step 'ridge'"),
        (Shifted(max_iter=1), "Shifted: the model must be scikit-learn's own"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ConversionError, match=message):
        from_sklearn(model.fit(X, X[:, 0]))


def test_a_model_that_is_not_fitted():
    with pytest.raises(ConversionError, match=r"MLPRegressor.* not fitted"):
        from_sklearn(small())
