"""scikit-learn, for the networks that it can express, with its optional checks turned off."""

import warnings
from typing import Any

import numpy as np
import sklearn
from sklearn.neural_network import MLPClassifier, MLPRegressor

from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job, Unsupported, repeated_calls, single_steps
from mlpcore.bench.problem import LEARNING_RATE, Array, Layer, Problem, Weights

_ACTIVATIONS = {"identity": "identity", "relu": "relu", "sigmoid": "logistic", "tanh": "tanh"}


def prepare(problem: Problem, hardware: Hardware) -> Job:
    case, workload = problem.case, problem.workload
    if workload.norm or workload.activation not in _ACTIVATIONS:
        raise Unsupported
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    linears = [layer for layer in problem.layers if layer.kind == "linear"]
    n_out = workload.widths[-1]
    shape = {
        "hidden_layer_sizes": tuple(workload.widths[1:-1]),
        "activation": _ACTIVATIONS[workload.activation],
    }
    # An estimator has no weights to overwrite until it has seen a batch.
    if case.mode == "inference":
        model = MLPRegressor(**shape)
        with warnings.catch_warnings(action="ignore"):  # About a single target column.
            model.partial_fit(problem.x[:1], np.zeros((1, n_out), workload.dtype))
        _set_weights(model, linears, problem.weights)
        run = repeated_calls(model.predict, problem.x)
        return Job(run, to_numpy=lambda output: output.reshape(-1, n_out))

    model = MLPClassifier(
        **shape,
        alpha=0.0,
        batch_size=case.rows,
        learning_rate_init=LEARNING_RATE,
        shuffle=case.mode == "training",
        random_state=0,
    )
    model.partial_fit(*problem.batches[0][:2], classes=np.arange(n_out))
    _set_weights(model, linears, problem.weights)

    def fit(epochs: int) -> None:
        for _ in range(epochs):
            model.partial_fit(problem.x, problem.labels)

    if case.mode == "steps":
        run = single_steps(model.partial_fit, model.predict_proba, problem.batches)
    else:
        run = fit
    return Job(run, lambda: _get_weights(model, linears), np.log, case.steps)


def _set_weights(model: Any, linears: list[Layer], weights: Weights) -> None:
    """A two-class model has one logistic output: the difference of our two logits."""
    for layer, matrix, bias in zip(linears, model.coefs_, model.intercepts_, strict=True):
        for target, name in ((matrix.T, "weight"), (bias, "bias")):
            value = weights[layer.key(name)]
            target[...] = value if len(value) == len(target) else value[1] - value[0]


def _get_weights(model: Any, linears: list[Layer]) -> Weights:
    def padded(value: Array, layer: Layer) -> Array:
        return value if len(value) == layer.n_out else np.concatenate([0 * value, value])

    weights = {}
    for layer, matrix, bias in zip(linears, model.coefs_, model.intercepts_, strict=True):
        weights[layer.key("weight")] = padded(matrix.T, layer)
        weights[layer.key("bias")] = padded(bias, layer)
    return weights
