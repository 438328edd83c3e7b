"""Learning rates that follow the step, counted from 0. Any function of the step serves too."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mlpcore.names import real_number, whole_number

Schedule = Callable[[int], float]


def _ease(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * min(share, 1))) / 2


@dataclass(frozen=True)
class Warmup:
    """Rises in a line to `lr` over `steps`, and stays there."""

    lr: float
    steps: int

    def __post_init__(self) -> None:
        real_number("lr", self.lr)
        whole_number("steps", self.steps)

    def __call__(self, step: int) -> float:
        return self.lr * min(1, (step + 1) / self.steps)


@dataclass(frozen=True)
class Cosine:
    """Rises over `warmup` steps, falls along half a cosine to `final` at `steps`, and stays."""

    lr: float
    steps: int
    warmup: int = 0
    final: float = 0.0

    def __post_init__(self) -> None:
        real_number("lr", self.lr)
        real_number("final", self.final)
        whole_number("warmup", self.warmup, 0, whole_number("steps", self.steps) - 1)

    def __call__(self, step: int) -> float:
        if step < self.warmup:
            return self.lr * (step + 1) / self.warmup
        return _ease(self.lr, self.final, (step - self.warmup) / (self.steps - self.warmup))


@dataclass(frozen=True)
class OneCycle:
    """Rises from lr / 25 to `lr` over the share `rise` of `steps`, then falls to lr / 250,000."""

    lr: float
    steps: int
    rise: float = 0.3

    def __post_init__(self) -> None:
        real_number("lr", self.lr)
        real_number("rise", self.rise, 0, 1)
        whole_number("steps", self.steps, 2)

    def __call__(self, step: int) -> float:
        peak = max(0, self.rise * self.steps - 1)
        if step < peak:
            return _ease(self.lr / 25, self.lr, step / peak)
        return _ease(self.lr, self.lr / 250_000, (step - peak) / (self.steps - 1 - peak))


def identity(schedule: Schedule) -> str:
    """What a model counts a schedule's steps under. Functions cannot be told apart in a file."""
    return repr(schedule) if isinstance(schedule, Warmup | Cosine | OneCycle) else "function"


def rates(schedule: Schedule, first: int, steps: int) -> NDArray[np.float64]:
    """The checked rates of `steps` steps in a row."""
    found = [schedule(step) for step in range(first, first + steps)]
    for step, rate in enumerate(found, first):
        if not (isinstance(rate, float) and 0 <= rate < math.inf):
            number = np.asarray(rate).item() if getattr(rate, "shape", None) == () else rate
            real_number(f"the schedule's rate at step {step}", number)
    return np.array(found, np.float64)
