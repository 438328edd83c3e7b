from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from sklearn.base import RegressorMixin

from mlpcore.estimators import plain
from mlpcore.estimators.base import Estimator, Given
from mlpcore.estimators.tasks import Matrix, Regression
from mlpcore.names import choose


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """Predicts one or several numbers, and if asked their `quantiles`, from a raw table.

    Left at "auto", the parameters that it shares with scikit-learn's give an ensemble trained by
    mlpcore's recipe. Naming one of them gives one plain network, as in that library.
    """

    loss: str = "auto"
    quantiles: Sequence[float] | None = None

    def _plain_settings(self) -> plain.Settings | None:
        return super()._plain_settings() or (None if self.loss == "auto" else plain.Settings())

    def _design(self, settings: plain.Settings | None) -> dict[str, Any]:
        losses = {"auto": "squared_error", "squared_error": "squared_error", "poisson": "poisson"}
        quantiles = [] if self.quantiles is None else np.atleast_1d(self.quantiles).tolist()
        if not all(isinstance(q, float) and 0 < q < 1 for q in quantiles):
            raise ValueError(f"quantiles must lie between 0 and 1, not {self.quantiles}")
        own = {"loss": choose("loss", self.loss, losses), "quantiles": quantiles}
        return super()._design(settings) | own

    def _learn_task(self, given: Given, settings: plain.Settings | None) -> Regression:
        design = self._design(settings)
        return Regression.learn(
            given.y,
            given.weights,
            scaled=settings is None,
            complete=self._is_complete(given),
            quantiles=design["quantiles"],
            poisson=design["loss"] == "poisson",
        )

    @property
    def _task(self) -> Regression:
        return cast(Regression, self._state.task)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One pass over these rows. The first call fixes the columns and the scale of y."""
        return self._train((X, y, sample_weight), incremental=True)

    def predict(self, X: Any) -> Matrix:
        means: Matrix = self._task.means(self._outputs(X))
        return means[:, 0] if self._task.targets == 1 else means

    def predict_quantiles(self, X: Any) -> Matrix:
        """(rows, quantiles), or with several targets (rows, targets, quantiles)."""
        if not self._task.quantiles:
            raise ValueError(
                "no quantiles were fitted: pass quantiles=[0.1, 0.5, 0.9], for example"
            )
        levels = self._task.levels(self._outputs(X))
        return levels[:, 0] if self._task.targets == 1 else levels
