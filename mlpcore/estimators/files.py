"""An estimator's file: its model's, with the columns and the task in the header."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from mlpcore import Ensemble, Sequential, container
from mlpcore.container import PathLike
from mlpcore.estimators.base import Estimator
from mlpcore.estimators.classifier import MLPClassifier
from mlpcore.estimators.encoder import Encoder
from mlpcore.estimators.fitted import Fitted
from mlpcore.estimators.plain import Record
from mlpcore.estimators.preparation import Preparation
from mlpcore.estimators.regressor import MLPRegressor
from mlpcore.estimators.tasks import Classification, Regression


def save(estimator: Estimator, path: PathLike, training_state: bool) -> None:
    fitted = estimator._state
    contents = fitted.model._contents(training_state)
    parameters = estimator.get_params(deep=False)
    contents.header["estimator"] = {
        "classifies": isinstance(estimator, MLPClassifier),
        "parameters": {name: _to_json(value) for name, value in parameters.items()},
        "preparation": fitted.preparation.to_json(),
        "task": fitted.task.to_json(),
        "record": fitted.record and asdict(fitted.record),
        "design": fitted.design,
        "epochs": fitted.epochs,
    }
    container.write(path, contents)


def load(saved: dict[str, Any], device: str, model_with: Callable[[Encoder], Any]) -> Estimator:
    parameters = {name: _from_json(value) for name, value in saved["parameters"].items()}
    classifies = saved["classifies"]
    parameters["device"] = device
    estimator = (MLPClassifier if classifies else MLPRegressor)(**parameters)
    task = (Classification if classifies else Regression).from_json(saved["task"])
    preparation = Preparation.from_json(saved["preparation"])
    record = saved["record"] and Record(**saved["record"])
    model = model_with(Encoder(preparation, rich=record is None))
    estimator._fitted = Fitted(preparation, task, model, saved["design"], record, saved["epochs"])
    _check(estimator._fitted)
    return estimator


def _check(fitted: Fitted) -> None:
    """Damage to the header shows now, not at the first prediction."""
    preparation, task = fitted.preparation, fitted.task
    if not isinstance(fitted.model, Sequential if fitted.record else Ensemble):
        raise ValueError("its model is not of the kind that it was trained as")
    network = fitted.model[0] if isinstance(fitted.model, Ensemble) else fitted.model
    if (network.n_in, network.n_out) != (preparation.width, task.n_out):
        raise ValueError("its columns or targets do not match its networks")


def _to_json(value: Any) -> Any:
    """JSON's keys are text, so a dict goes as pairs. A generator's state is not kept."""
    if isinstance(value, dict):
        return {"pairs": [[_to_json(key), _to_json(item)] for key, item in value.items()]}
    if isinstance(value, tuple | list | np.ndarray):
        return [_to_json(item) for item in value]
    if isinstance(value, np.random.RandomState):
        return None
    return value.item() if isinstance(value, np.generic) else value


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(value["pairs"])
    return tuple(map(_from_json, value)) if isinstance(value, list) else value
