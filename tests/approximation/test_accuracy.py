"""The tolerance holds on a million points that `approximate` never saw."""

import numpy as np
import pytest

import mlpcore

UNIT, CENTERED = [(0, 1)], [(-1, 1)]


def wave(x):
    return np.sin(2 * np.pi * x)


def bell(x):
    return np.exp(-np.sum(x * x, axis=1))


def franke(points):
    x, y = 9 * points.T
    return (
        0.75 * np.exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
        + 0.75 * np.exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
        + 0.5 * np.exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
        - 0.2 * np.exp(-((x - 4) ** 2) - (y - 7) ** 2)
    )


def unlike_outputs(x):
    return np.hstack([1e8 * np.sin(5 * x), 1e-8 * np.abs(x - 0.3), x * x])


# name: function, bounds, tolerance, the most units that are reasonable, options
CASES = {
    "sine": (wave, UNIT, 1e-6, 24, {}),
    "Runge": (lambda x: 1 / (1 + 25 * x * x), CENTERED, 1e-5, 24, {}),
    "abs": (np.abs, CENTERED, 1e-3, 24, {}),
    "Franke": (franke, UNIT * 2, 1e-3, 100, {}),
    "bell in 4 dimensions": (bell, CENTERED * 4, 1e-2, 100, {}),
    "6 dimensions": (lambda x: np.sin(x.sum(axis=1)) + x[:, 0] * x[:, 1], UNIT * 6, 1e-3, 40, {}),
    "11 digits": (wave, UNIT, 1e-11, 80, {}),
    "far inputs": (lambda x: wave(x - 1e6), [(1e6, 1e6 + 1)], 1e-6, 30, {}),
    "tiny in and out": (lambda x: 1e-8 * wave(1e9 * x), [(1e-9, 2e-9)], 1e-13, 24, {}),
    "huge outputs": (lambda x: 1e8 * np.exp(x), UNIT, 1, 24, {}),
    "unlike inputs": (lambda x: x[:, 0] * x[:, 1], [(0, 1e-6), (1e6, 2e6)], 1e-4, 24, {}),
    "unlike outputs": (unlike_outputs, UNIT, [1e3, 1e-11, 1e-5], 60, {}),
    "20 periods": (lambda x: wave(20 * x), UNIT, 1e-3, 160, {}),
    "narrow bump": (lambda x: x + np.exp(-(((x - 0.6137) / 1e-5) ** 2)), UNIT, 1e-3, 40, {}),
    "narrow tent": (lambda x: np.maximum(0, 1 - np.abs(x - 0.41) / 1e-4), UNIT, 1e-2, 40, {}),
    "root": (np.sqrt, UNIT, 1e-4, 30, {}),
    "steep": (lambda x: np.tanh(1e6 * (x - 0.3)), UNIT, 1e-3, 12, {}),
    "cone": (lambda x: np.hypot(*x.T), CENTERED * 2, 2e-2, 70, {}),
    "depth 2": (franke, UNIT * 2, 3e-3, 24, {"depth": 2}),
    "depth 3": (wave, UNIT, 1e-5, 24, {"depth": 3}),
    "float32": (wave, UNIT, 1e-4, 24, {"dtype": "float32"}),
    "relu": (wave, UNIT, 1e-2, 50, {"activation": "relu"}),
    "leaky_relu": (wave, UNIT, 1e-2, 50, {"activation": "leaky_relu"}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_error_holds_on_independent_points(name):
    f, bounds, tol, widest, options = CASES[name]
    result = mlpcore.approximate(f, bounds, tol, seconds=None, max_width=widest, **options)

    def misses(x):
        return np.abs(result.network(x) - f(x).reshape(len(x), -1))

    low, high = np.transpose(bounds).astype(float)
    x = np.random.default_rng(1).uniform(low, high, (1_000_000, len(bounds)))
    independent = misses(np.vstack([x, low, high])).max(axis=0)
    assert np.all(independent <= tol)
    assert np.all(independent <= 1.05 * result.errors)
    assert misses(result.worst_point[None]).max() == pytest.approx(result.error, rel=1e-2)
    assert np.all((low <= result.worst_point) & (result.worst_point <= high))
    shapes = [w.shape for key, w in result.network.state_dict().items() if key.endswith("weight")]
    assert [rows for rows, _ in shapes[:-1]] == [result.width] * options.get("depth", 1)
    assert result.network.dtype == options.get("dtype", "float64")


def test_the_error_holds_at_every_scale_near_a_root():
    result = mlpcore.approximate(np.cbrt, CENTERED, 1e-2, seconds=None)
    x = np.outer([1, -1], np.geomspace(1e-300, 1, 100_000)).reshape(-1, 1)
    assert np.abs(result.network(x) - np.cbrt(x)).max() <= 1.05 * result.error <= 1e-2


@pytest.mark.parametrize("value", [0.0, 3.0, -1e8])
def test_a_constant_takes_one_unit(value):
    result = mlpcore.approximate(lambda x: value, UNIT * 3, 1e-6, seconds=None, checks=1000)
    assert result.width == 1
    assert result.network([0.1, 0.5, 1.0]) == pytest.approx([value], abs=1e-6, rel=0)
