"""What a contender hands over to be checked and timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpcore.bench.problem import Array, Weights

Run = Callable[[int], Any]


class Unsupported(Exception):
    """The library cannot express this network."""


@dataclass(frozen=True)
class Job:
    """`run(count)` does that many calls or epochs, waits for them, and returns the last output."""

    run: Run
    weights: Callable[[], Weights] = dict  # The present weights of a job that trains.
    to_numpy: Callable[[Any], Array] = np.asarray
    units: int = 1  # Steps per epoch; for a hardware limit, operations or bytes per call.


def _no_wait(output: Any) -> None:
    pass


def repeated_calls(
    call: Callable[[Any], Any], x: Any, wait: Callable[[Any], Any] = _no_wait
) -> Run:
    """`wait(output)` returns once the device has finished everything up to that output."""

    def run(count: int) -> Any:
        for _ in range(count):
            output = call(x)
        wait(output)
        return output

    return run


def single_steps(
    step: Callable[[Any, Any], Any],
    call: Callable[[Any], Any],
    batches: Sequence[Sequence[Any]],
    wait: Callable[[Any], Any] = _no_wait,
) -> Run:
    """The loop of online learning: an update, then an answer from the new weights."""

    def run(epochs: int) -> Any:
        for _ in range(epochs):
            for x, labels, row in batches:
                step(x, labels)
                output = call(row)
        wait(output)
        return output

    return run
