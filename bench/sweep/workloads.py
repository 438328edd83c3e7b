"""Random workloads. Each depends on the seed and its own number alone."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from mlpcore.bench.reference import ACTIVATIONS
from mlpcore.bench.workloads import NORMS, Case, Workload, matrix_sizes

MOST_LAYERS, WIDEST, MOST_ROWS, LARGEST_BATCH = 12, 2048, 100_000, 8192
# Large sizes do not all come together, so that the slowest peer needs under a second for a call.
_MOST_WEIGHTS = 6_000_000
_CALL_WORK, _STEP_WORK, _EPOCH_WORK = 1e10, 5e8, 2e9
# In an array library, a value between two products takes as long as this many multiply-adds.
_VALUE_WORK = 400
# Over fewer features these leave a constant, or magnify rounding beyond any check.
_ACROSS_FEATURES, _FEWEST_FEATURES = {"layer", "rms", "softmax", "log_softmax"}, 8


def plan(seed: int, numbers: Sequence[int], modes: Sequence[str]) -> list[Case]:
    workloads = [draw(seed, number) for number in numbers]
    return [_case(workload, mode) for mode in modes for workload in workloads]


def draw(seed: int, number: int) -> Workload:
    """Successive numbers go through every activation and every norm."""
    order, rng = np.random.default_rng(seed), np.random.default_rng([seed, number, 1])
    activation = list(ACTIVATIONS)[order.permutation(len(ACTIVATIONS))[number % len(ACTIVATIONS)]]
    norm = (None, *NORMS)[number % (len(NORMS) + 1)]
    narrowest = _FEWEST_FEATURES if _ACROSS_FEATURES & {activation, norm} else 1
    layers = int(rng.integers(1, MOST_LAYERS + 1))
    widths = _widths(rng, layers, narrowest)
    while _weights(widths) > _MOST_WEIGHTS:
        widths = _widths(rng, layers, narrowest)
    work = _row_work(widths)
    rows = _log_uniform(rng, 1, min(MOST_ROWS, _CALL_WORK / work))
    batch_size = _log_uniform(rng, 2, min(LARGEST_BATCH, _STEP_WORK / work))
    dtype = "float64" if rng.random() < 0.25 else "float32"
    name = f"{seed}.{number}"
    return Workload(name, widths, activation, norm, rows, batch_size, dtype, learns=False)


def _widths(rng: Generator, layers: int, narrowest: int) -> tuple[int, ...]:
    hidden = [_width(rng, narrowest) for _ in range(layers - 1)]
    if rng.random() < 0.5:  # as most people choose them
        hidden = hidden[:1] * len(hidden)
    return (_width(rng, 1), *hidden, _width(rng, 1))


def _width(rng: Generator, narrowest: int) -> int:
    width = _log_uniform(rng, narrowest, WIDEST)
    return 1 << round(math.log2(width)) if rng.random() < 0.4 else width


def _log_uniform(rng: Generator, low: int, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _weights(widths: Sequence[int]) -> int:
    return sum(matrix_sizes(widths))


def _row_work(widths: Sequence[int]) -> int:
    return _weights(widths) + _VALUE_WORK * sum(widths)


def _case(workload: Workload, mode: str) -> Case:
    if mode == "inference":
        return Case(workload, mode, workload.rows)
    assert workload.batch_size is not None
    # Cross-entropy needs two classes.
    widths = (*workload.widths[:-1], max(2, workload.widths[-1]))
    step_work = workload.batch_size * _row_work(widths) + _VALUE_WORK * _weights(widths)
    steps = min(64, max(4, round(_EPOCH_WORK / step_work)))
    return Case(replace(workload, widths=widths), mode, workload.batch_size, steps)
