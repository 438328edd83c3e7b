"""scikit-learn's two MLP estimators, alone or behind scalers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from mlpcore.extras import optional
from mlpcore.importing.assembly import convert
from mlpcore.importing.builder import Builder
from mlpcore.importing.shapes import FREE, Tensor
from mlpcore.importing.steps import Budget, ConversionError, Weight, converting
from mlpcore.network import Sequential


def from_sklearn(model: Any, **options: Any) -> Sequential:
    """A fitted MLPClassifier's `predict_proba`, or an MLPRegressor's `predict`, as a network.

    It may end a Pipeline of scalers. `options` are keywords of `Sequential`, such as `dtype`.
    """
    optional("sklearn", "estimators")
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.utils.validation import check_is_fitted

    stages = list(_stages(model, ""))
    for index, (place, stage) in enumerate(stages, 1):
        with converting(place):
            if index == len(stages) and type(stage) not in (MLPClassifier, MLPRegressor):
                raise ValueError(
                    "the model must be scikit-learn's own MLPClassifier or MLPRegressor, "
                    "or a Pipeline that ends in one; of a search, pass its best_estimator_"
                )
            if index < len(stages) and type(stage) not in _scalers():
                names = ", ".join(kind.__name__ for kind in _scalers())
                raise ValueError(f"the steps before the network can be {names}")
            check_is_fitted(stage)
    if not stages:
        raise ConversionError(f"cannot convert {model!r}: it holds no estimator")
    first_weight = stages[-1][1].coefs_[0]
    shape, dtype = (FREE, len(first_weight)), first_weight.dtype.name
    return convert(partial(_read, stages), shape, dtype, Budget(), **options)


def _stages(model: Any, name: str) -> Iterator[tuple[str, Any]]:
    from sklearn.pipeline import Pipeline

    if type(model) is Pipeline:
        for inner, stage in model.steps:
            yield from _stages(stage, f"{name}__{inner}" if name else inner)
    elif model is not None and not (isinstance(model, str) and model == "passthrough"):
        yield type(model).__name__ + (f" at step {name!r}" if name else ""), model


def _scalers() -> dict[type, Any]:
    """For each scaler: its operations, each with whether it is on and its fitted attribute."""
    from sklearn import preprocessing

    return {
        preprocessing.StandardScaler: [
            ("with_mean", "subtract", "mean_"),
            ("with_std", "divide", "scale_"),
        ],
        preprocessing.RobustScaler: [
            ("with_centering", "subtract", "center_"),
            ("with_scaling", "divide", "scale_"),
        ],
        preprocessing.MinMaxScaler: [(None, "multiply", "scale_"), (None, "add", "min_")],
        preprocessing.MaxAbsScaler: [(None, "divide", "scale_")],
    }


def _read(stages: list[tuple[str, Any]], builder: Builder, h: Tensor) -> Tensor:
    for place, scaler in stages[:-1]:
        with converting(builder.move_to(place)):
            for switch, operation, attribute in _scalers()[type(scaler)]:
                if switch is None or getattr(scaler, switch):
                    fixed = Weight(getattr(scaler, attribute), attribute.rstrip("_"), learned=False)
                    h = builder.elementwise(operation, h, fixed)
            if getattr(scaler, "clip", False):
                h = builder.clip(h, *getattr(scaler, "feature_range", (-1, 1)))
    place, model = stages[-1]
    with converting(builder.move_to(place)):
        functions = [model.activation] * (len(model.coefs_) - 1) + [model.out_activation_]
        for weight, bias, name in zip(model.coefs_, model.intercepts_, functions, strict=True):
            h = builder.linear(h, weight, bias, transposed=True)
            if name == "softmax":
                h = builder.along(name, h, [-1])
            elif name != "identity":
                h = builder.elementwise("sigmoid" if name == "logistic" else name, h)
        if model.out_activation_ == "logistic" and h.step.width == 1:
            h = builder.concat([builder.elementwise("subtract", 1, h), h], axis=-1)
    return h
