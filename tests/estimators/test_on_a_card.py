import numpy as np
import pytest

from mlpcore.estimators import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.gpu
X = np.random.default_rng(0).standard_normal((600, 3))
Y = X[:, 0] * X[:, 1] + X[:, 2]


@pytest.mark.parametrize("options", [{}, {"hidden_layer_sizes": (32,), "learning_rate_init": 0.02}])
@pytest.mark.parametrize(("kind", "y"), [(MLPRegressor, Y), (MLPClassifier, Y > 0)])
def test_an_estimator_learns_as_well_as_on_the_cpu(kind, y, options):
    ours, theirs = (
        kind(device=device, random_state=0, **options).fit(X[:500], y[:500]).score(X[500:], y[500:])
        for device in ("cuda", "cpu")
    )
    assert theirs > 0.85
    assert ours == pytest.approx(theirs, abs=0.05)
