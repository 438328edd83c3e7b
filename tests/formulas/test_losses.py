from functools import partial

import numpy as np
import pytest

import mlpcore
from mlpcore import formulas
from mlpcore.backends.dispatch import to_host

_rng = np.random.default_rng(0)
Z, T = 2 * _rng.standard_normal((2, 9, 4))
P, LABELS = _rng.dirichlet(np.ones(4), 9), _rng.integers(4, size=9)
E, LEVELS = T - Z, np.array([0.1, 0.3, 0.5, 0.9])
LOG_P = Z - np.log(np.exp(Z).sum(axis=1, keepdims=True))
SIGMOID, SHORT = 1 / (1 + np.exp(-Z)), T[:, :1] - Z

CLOSED_FORMS = [
    (formulas.mse, T, E**2),
    (formulas.mae, T, abs(E)),
    (partial(formulas.huber, delta=2), T, np.where(abs(E) < 2, E**2 / 2, 2 * abs(E) - 2)),
    (partial(formulas.quantile, q=0.2), T, np.maximum(0.2 * E, -0.8 * E)),
    (
        partial(formulas.quantile, q=LEVELS),
        T[:, 0],
        np.maximum(LEVELS * SHORT, (LEVELS - 1) * SHORT),
    ),
    (formulas.poisson, abs(T), np.exp(Z) - abs(T) * Z),
    (formulas.gaussian, T[:, :2], (Z[:, 2:] + E[:, :2] ** 2 / np.exp(Z[:, 2:])) / 2),
    (formulas.cross_entropy, LABELS, -4 * np.eye(4)[LABELS] * LOG_P),
    (formulas.cross_entropy, P, -4 * P * LOG_P),
    (partial(formulas.cross_entropy, smoothing=0.2), P, -4 * (0.8 * P + 0.05) * LOG_P),
    (formulas.binary_cross_entropy, P, -P * np.log(SIGMOID) - (1 - P) * np.log(1 - SIGMOID)),
]


def passing(width, **options):
    """A network that gives its input back, so the gradient of its bias is that of the output."""
    net = mlpcore.Sequential([mlpcore.Linear(width, width)], **options)
    net.load_state_dict({"0.weight": np.eye(width), "0.bias": np.zeros(width)})
    return net


@pytest.mark.parametrize(("loss", "target", "terms"), CLOSED_FORMS)
def test_closed_form(loss, target, terms, place):
    found = to_host(loss(place.xp, place.put(Z), place.put(target)))
    np.testing.assert_allclose(found, terms.mean(axis=1), rtol=1e-12)


@pytest.mark.parametrize(("loss", "target", "terms"), CLOSED_FORMS)
def test_a_step_reports_the_weighted_mean(loss, target, terms, compile):
    net, weight = passing(4, dtype="float64", compile=compile), np.arange(9)
    found = net.step(Z, target, loss, mlpcore.SGD(0.1), sample_weight=weight)
    assert found == pytest.approx(np.average(terms.mean(axis=1), weights=weight), rel=1e-12)


@pytest.mark.parametrize(
    ("loss", "logits", "label", "value", "slope"),
    [
        ("binary_cross_entropy", [-1000], 1, 1000, [-1]),
        ("binary_cross_entropy", [1000], 0, 1000, [1]),
        ("binary_cross_entropy", [1000], 1, 0, [0]),
        ("binary_cross_entropy", [-1e30], 0, 0, [0]),
        ("cross_entropy", [1000, -1000], 0, 0, [0, 0]),
        ("cross_entropy", [1000, -1000], 1, 2000, [1, -1]),
        ("cross_entropy", [3e38, -3e38], [1, 0], 0, [0, 0]),
        ("huber", [2.0**100], 0, 2.0**100, [1]),
    ],
)
def test_extreme_outputs_in_float32(loss, logits, label, value, slope, compile):
    x, y = np.array([logits], np.float32), np.array([label], np.float32)
    with np.errstate(over="ignore"):
        assert getattr(formulas, loss)(np, x, y).tolist() == [value]
    net = passing(len(logits), compile=compile)
    assert net.gradients(x, y, loss)["0.bias"].tolist() == slope
    assert net.step(x, y, loss, mlpcore.SGD(0)) == value


@pytest.mark.parametrize("loss", ["mse", "mae", "huber", "quantile"])
def test_a_vector_of_targets_does_not_broadcast_against_a_column(loss, compile):
    column = np.arange(5.0)[:, None]
    assert getattr(formulas, loss)(np, column, column[:, 0]).tolist() == [0] * 5
    assert passing(1, compile=compile).step(column, column[:, 0], loss, mlpcore.SGD(0)) == 0


@pytest.mark.parametrize(
    ("loss", "output", "target", "message"),
    [
        (formulas.mse, Z, T[:, :1], r"output has shape \(9, 4\), but the target has \(9, 1\)"),
        (partial(formulas.huber, delta=0), Z, T, "delta must be above 0"),
        (partial(formulas.quantile, q=1), Z, T, "between 0 and 1"),
        (partial(formulas.quantile, q=[0.1, 0.9]), Z, T[:, 0], "2 quantiles need as many outputs"),
        (formulas.gaussian, Z[:, :3], T[:, 0], "even number of outputs"),
        (partial(formulas.cross_entropy, smoothing=2), Z, LABELS, "smoothing must be"),
    ],
)
def test_wrong_use_is_named(loss, output, target, message):
    with pytest.raises(ValueError, match=message):
        loss(np, output, target)
