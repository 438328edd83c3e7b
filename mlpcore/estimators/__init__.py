"""scikit-learn estimators that take a table as it is."""

from mlpcore.extras import optional

optional("sklearn", "estimators")

from mlpcore.estimators.classifier import MLPClassifier  # noqa: E402
from mlpcore.estimators.regressor import MLPRegressor  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor"]
