import warnings

import pytest
from sklearn.exceptions import ConvergenceWarning
from table_kit import PLAIN, RECIPE, shop

from mlpcore.estimators import MLPRegressor


@pytest.fixture(autouse=True)
def short_runs_do_not_warn():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


@pytest.fixture(params=[RECIPE, PLAIN], ids=["recipe", "plain"])
def options(request):
    return request.param


@pytest.fixture(scope="session")
def shop_model():
    return MLPRegressor(n_members=2, random_state=0).fit(*shop())
