from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin

from mlpcore.estimators.base import Estimator, Given
from mlpcore.estimators.class_weights import by_class
from mlpcore.estimators.plain import Settings
from mlpcore.estimators.targets import read_targets, read_weights
from mlpcore.estimators.tasks import Classification, Matrix, Task


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Classifies the rows of a raw table: binary, multi-class, multi-label or multi-output.

    Left at "auto", the parameters that it shares with scikit-learn's give an ensemble trained by
    mlpcore's recipe. Naming one of them gives one plain network, as in that library.
    """

    class_weight: Any = None

    def _learn_task(self, given: Given, settings: Settings | None) -> Classification:
        return Classification.learn(given.y, given.classes)

    def _weights(self, task: Task, encoded: Matrix, given: Given) -> Matrix | None:
        if self.class_weight is None:
            return given.weights
        if given.incremental and isinstance(self.class_weight, str):
            raise ValueError("partial_fit cannot count the classes: give class_weight as a dict")
        weights = np.ones(len(encoded)) if given.weights is None else given.weights
        classes = cast(Classification, task).classes
        return by_class(self.class_weight, classes, encoded.astype(int), weights)

    @property
    def _task(self) -> Classification:
        return cast(Classification, self._state.task)

    @property
    def classes_(self) -> Matrix | list[Matrix]:
        classes = self._task.classes
        if self._task.is_multilabel:
            return np.arange(len(classes))
        return classes[0] if len(classes) == 1 else classes

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One pass over these rows. The first call needs all `classes`, and fixes the columns."""
        known = self._task.classes if self.__sklearn_is_fitted__() else []
        if classes is None and not known:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if classes is not None and len(known) == 1 and set(classes) != set(known[0]):
            raise ValueError(f"classes={classes} is not the same as before: {known[0]}")
        return self._train((X, y, sample_weight), incremental=True, classes=classes)

    def predict(self, X: Any) -> Matrix:
        task = self._task
        codes = task.codes(self._outputs(X))
        if len(task.classes) == 1:
            return np.asarray(task.classes[0][codes[:, 0]])
        columns = zip(task.classes, codes.T, strict=True)
        return np.stack([classes[code] for classes, code in columns], axis=1)

    def predict_proba(self, X: Any) -> Matrix | list[Matrix]:
        """A column for each class, or for each label; with several outputs, a list of such."""
        heads = self._task.probabilities(self._outputs(X))
        return heads[0] if len(heads) == 1 else heads

    def predict_log_proba(self, X: Any) -> Matrix | list[Matrix]:
        found = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return [np.log(head) for head in found] if isinstance(found, list) else np.log(found)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows with every output right. scikit-learn's refuses some kinds of label."""
        predicted = self.predict(X)
        rows = len(predicted)
        found, truth = predicted.reshape(rows, -1), read_targets(y, rows, "score").reshape(rows, -1)
        if truth.shape != found.shape:
            raise ValueError(f"y has {truth.shape[1]} columns, not the {found.shape[1]} of fit")
        right = (found == truth).all(axis=1)
        return float(np.average(right, weights=read_weights(sample_weight, rows)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
