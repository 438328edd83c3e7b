from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_sample_weight

from mlpcore.estimators.base import Estimator
from mlpcore.estimators.tasks import Classification, Matrix


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Classifies the rows of a raw table: binary, multi-class, multi-label or multi-output.

    Left at "auto", the parameters that it shares with scikit-learn's give an ensemble trained by
    mlpcore's recipe. Naming one of them gives one plain network, as in that library.
    """

    class_weight: Any = None

    def _learn_task(self, y: Matrix, is_plain: bool, classes: Any) -> Classification:
        return Classification.learn(y, classes)

    def _class_weights(self, y: Matrix) -> Matrix | None:
        if self.class_weight is None:
            return None
        return np.asarray(compute_sample_weight(self.class_weight, y))

    @property
    def _task(self) -> Classification:
        return cast(Classification, self._state.task)

    @property
    def _is_multilabel(self) -> bool:
        classes = self._task.classes
        return len(classes) > 1 and all(each.tolist() == [0, 1] for each in classes)

    @property
    def classes_(self) -> Matrix | list[Matrix]:
        classes = self._task.classes
        if self._is_multilabel:
            return np.arange(len(classes))
        return classes[0] if len(classes) == 1 else classes

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One pass over these rows. The first call needs all `classes`, and fixes the columns."""
        if not self.__sklearn_is_fitted__():
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
        elif (
            classes is not None
            and len(self._task.classes) == 1
            and set(classes) != set(self.classes_)
        ):
            raise ValueError(f"classes={classes} is not the same as before: {self.classes_}")
        return self._train(X, y, sample_weight, None, incremental=True, classes=classes)

    def predict(self, X: Any) -> Matrix:
        task = self._task
        codes = task.codes(self._outputs(X))
        if len(task.classes) == 1:
            return np.asarray(task.classes[0][codes[:, 0]])
        return np.stack(
            [classes[code] for classes, code in zip(task.classes, codes.T, strict=True)], 1
        )

    def predict_proba(self, X: Any) -> Matrix | list[Matrix]:
        """A column for each class, or for each label; with several outputs, a list of such."""
        heads = self._task.probabilities(self._outputs(X))
        if self._is_multilabel:
            return np.stack([head[:, 1] for head in heads], axis=1)
        return heads[0] if len(heads) == 1 else heads

    def predict_log_proba(self, X: Any) -> Matrix | list[Matrix]:
        found = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return [np.log(head) for head in found] if isinstance(found, list) else np.log(found)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
