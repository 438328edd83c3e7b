import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from table_kit import PLAIN, RECIPE, numbers

from mlpcore.estimators import MLPClassifier, MLPRegressor

# test_weights.py checks what does hold.
WHY = {
    "plain": "it asks for agreement to 1e-7, and sums of float32 in another order differ by more",
    "recipe": "repeating a row changes the columns' quantiles, the folds and the dropout masks",
}


@pytest.mark.filterwarnings("ignore:n_members is ignored")  # Some checks set max_iter.
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_scikit_learns_checks(kind, options):
    why = WHY["plain" if options is PLAIN else "recipe"]
    expected = {f"check_sample_weight_equivalence_on_{x}_data": why for x in ("dense", "sparse")}
    results = check_estimator(
        kind(**options), expected_failed_checks=expected, on_fail=None, on_skip=None
    )
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(r["status"] == "passed" for r in results) > 45


def test_a_search_over_a_pipeline_in_several_processes():
    x = numbers()
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(**PLAIN))
    grid = {"mlpclassifier__alpha": [1e3, 1e-4]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=-1).fit(x, x[:, 0] > 0)
    assert search.best_params_ == {"mlpclassifier__alpha": 1e-4}
    assert search.best_score_ > 0.95


def test_calibration_by_scikit_learn():
    x = numbers()
    y = np.where(x[:, 0] > 0, "up", "down")
    assert CalibratedClassifierCV(MLPClassifier(**RECIPE), cv=2).fit(x, y).score(x, y) > 0.9
