"""When a budget runs out, the error says which, and carries a network with its true error."""

import itertools
import types

import numpy as np
import pytest

import mlpcore
from mlpcore.approximation import rounds


def wave(x):
    return np.sin(30 * x)


def assert_is_honest(error, f):
    x = np.linspace(0, 1, 100_001)[:, None]
    assert np.abs(error.network(x) - f(x)).max() == pytest.approx(error.best.error, rel=0.01)


@pytest.mark.parametrize("depth", [1, 2])
def test_the_width_runs_out(depth):
    with pytest.raises(mlpcore.ApproximationError, match="budget of max_width=5 ran out") as caught:
        mlpcore.approximate(wave, (0, 1), 1e-6, depth=depth, max_width=5, seconds=None, checks=9999)
    assert caught.value.cause == "max_width"
    assert caught.value.best.width <= 5
    assert_is_honest(caught.value, wave)


@pytest.mark.parametrize("seconds", [0.5, 40])
def test_the_seconds_run_out(monkeypatch, seconds):
    clock = types.SimpleNamespace(monotonic=itertools.count().__next__)
    monkeypatch.setattr(rounds, "time", clock)
    with pytest.raises(mlpcore.ApproximationError, match=f"seconds={seconds} ran out") as caught:
        mlpcore.approximate(wave, (0, 1), 1e-9, seconds=seconds, checks=9999)
    assert caught.value.cause == "seconds"
    assert clock.monotonic() < seconds + 5
    assert_is_honest(caught.value, wave)


def test_a_fit_that_stalls_on_rounding_stops_before_the_budget():
    with pytest.raises(mlpcore.ApproximationError, match="impossible here in float64") as caught:
        mlpcore.approximate(
            lambda x: wave(x - 1e6),
            (1e6, 1e6 + 1),
            1.8e-9,
            seconds=None,
            max_width=400,
            checks=9999,
        )
    assert caught.value.best.error < 1e-6
