"""Ensembles and estimators with data on the tests' stand-in for a card."""

import threading

import numpy as np
import pytest
from gpu_support.fixtures import machine  # noqa: F401

from mlpcore import MLP, Ensemble
from mlpcore.backends import dispatch
from mlpcore.estimators import MLPRegressor

pytestmark = pytest.mark.usefixtures("machine")
X = np.random.default_rng(0).standard_normal((50, 4), np.float32)
Y = X[:, :1] * 2


@pytest.mark.parametrize("device", ["cuda:1", "auto"])
def test_members_train_in_the_callers_thread_and_match_the_cpu(device):
    put, threads = dispatch.card(1).put, set()
    found, expected = (
        Ensemble([MLP([4, 8, 1], device=name, seed=seed, compile=False) for seed in range(2)])
        for name in (device, "cpu")
    )
    found.fit(put(X), put(Y), epochs=1, stop=lambda: threads.add(threading.current_thread()))
    expected.fit(X, Y, epochs=1)
    assert threads == {threading.current_thread()}
    np.testing.assert_allclose(found.outputs(put(X)).get(), expected.outputs(X), 1e-4, 1e-5)
    np.testing.assert_allclose(found.spread(put(X)).get(), expected.spread(X), 1e-4, 1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_estimator_takes_a_table_and_targets_on_a_card():
    put = dispatch.card(0).put
    found = MLPRegressor(device="cuda", max_iter=3, random_state=0).fit(put(X), put(Y[:, 0]))
    expected = MLPRegressor(device="cpu", max_iter=3, random_state=0).fit(X, Y[:, 0])
    np.testing.assert_allclose(found.predict(put(X)), expected.predict(X), 1e-3, 1e-3)
