"""From measurements to faults in words. The limits leave room for the luck of a deep network."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mlpcore.diagnosis import remedies
from mlpcore.diagnosis.trace import NORMS, Reading, Trace, size
from mlpcore.store import HostArrays

Kind = Literal["non-finite", "inputs", "exploding", "fading", "dead", "saturated"]

MOST_GROWTH, MOST_DECAY = 300, 2000
LARGE_INPUT, SMALL_INPUT = 30, 0.01
# Each BatchNorm and rectifier lengthens the gradient by about 1.2, whatever the weights.
BATCH_NORM_GROWTH, MOST_FROM_BATCH_NORMS = 1.25, 1e4


@dataclass(frozen=True)
class Finding:
    kind: Kind
    position: str | None
    """The layer where it first shows."""
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}"


class Examination:
    """Training drives some units off or to their ends on purpose, so it earns wider limits."""

    def __init__(self, trace: Trace, weights: HostArrays, trained: bool) -> None:
        self.readings, self.features = trace.readings, trace.features
        self.weights, self.trained = weights, trained
        kinds = [reading.part.kind for reading in self.readings]
        # From the last Linear layer on, the task sets the scale: unless that is in a Residual.
        closing = [i for i, kind in enumerate(kinds) if kind in ("Linear", "Residual")]
        head = closing[-1] if closing and kinds[closing[-1]] == "Linear" else len(kinds)
        self.hidden, self.head = self.readings[:head], self.readings[head : head + 1]
        self.batch_norms = kinds.count("BatchNorm")

    def findings(self, x: NDArray[Any]) -> list[Finding]:
        """Causes come first, and what merely follows from them is left out."""
        if given := self._non_finite_given(x):
            return [given]
        inputs, signal, overflow = self._inputs(), self._signal(), self._overflow()
        dead, saturated = self._dead(), self._saturated(bad_inputs=bool(inputs))
        if dead and signal and signal.kind == "fading":  # either leads to the other
            starved = self._row(signal.position) < self._row(dead.position)
            dead, signal = (None, signal) if starved else (dead, None)
        gradient = None if signal or overflow or dead or inputs else self._gradient()
        return [each for each in (inputs, signal, dead, saturated, gradient, overflow) if each]

    def notes(self) -> list[str]:
        growth = max((ratio for _, ratio in self._gradients()), default=0)
        if not MOST_GROWTH < growth <= self._most_gradient:
            return []
        return [
            f"The gradient grows {growth:.2g} times on its way back, as is usual through "
            f"{self.batch_norms} BatchNorm layers. LayerNorm or Residual blocks keep it level."
        ]

    def _non_finite_given(self, x: NDArray[Any]) -> Finding | None:
        if not np.isfinite(x).all():
            row, column = np.argwhere(~np.isfinite(x))[0]
            problem = f"x is not finite: it has {x[row, column]} in row {row}, column {column}."
            return Finding("non-finite", None, problem, "Fill in or drop NaN and infinite values.")
        for key, value in self.weights.items():
            if not np.isfinite(value).all():
                problem = f"The weight {key!r} is not finite: it holds NaN or infinity."
                remedy = "Start again from fresh or saved weights, with a lower learning rate."
                return Finding("non-finite", key.rpartition(".")[0], problem, remedy)
        return None

    def _overflow(self) -> Finding | None:
        forward = [r for r in self.readings if not math.isfinite(r.signal)]
        backward = [r for r in reversed(self.readings) if not math.isfinite(r.gradient or 0)]
        if not forward and not backward:
            return None
        # The gradient by a layer's output comes from the layer after it.
        first = forward[0] if forward else self.readings[self._row(backward[0].position) + 1]
        what = "output" if forward else "gradient"
        problem = f"The {what} of {first.label} is not finite: it holds NaN or infinity."
        remedy = (
            "Guard its function against overflow, and against 0 or less in a log, root or divisor."
            if first.part.kind == "custom"
            else remedies.for_scale(self.readings, self.weights, too_large=True)
        )
        return Finding("non-finite", first.position, problem, remedy)

    def _inputs(self) -> Finding | None:
        sizes = np.array([size(column) for column in self.features.T])
        if LARGE_INPUT < sizes.max() < math.inf:
            found = f"column {sizes.argmax()} has values of about {sizes.max():.2g}"
        elif sizes.max() < SMALL_INPUT:
            found = f"no column has values above about {sizes.max():.2g}"
        else:
            return None
        problem = f"The inputs are badly scaled: {found}, and initializers expect about 1."
        remedy = "Standardize each column to mean 0 and deviation 1."
        return Finding("inputs", None, problem, remedy)

    def _signal(self) -> Finding | None:
        start = size(self.features)
        if not math.isfinite(start):
            return None
        judged = list(self._unnormalized())
        watched = judged if self.trained else judged + self.head
        if high := [r for r in watched if MOST_GROWTH * max(1, start) < r.signal < math.inf]:
            peak = max(high, key=lambda r: r.signal)
            course = f"from {start:.2g} at the input to {peak.signal:.2g} at {peak.label}"
            return self._scale("exploding", high[0], f"The signal explodes, {course}.")
        trunk = filter(_in_trunk, judged)
        if low := [r for r in trunk if r.signal < min(1, start) / MOST_DECAY]:
            least = min(low, key=lambda r: r.signal)
            course = f"from {start:.2g} at the input to {least.signal:.2g} at {least.label}"
            return self._scale("fading", low[0], f"The signal fades, {course}.")
        return None

    def _gradient(self) -> Finding | None:
        ratios = self._gradients()
        trunk = [(reading, ratio) for reading, ratio in ratios if _in_trunk(reading)]
        if not trunk:
            return None
        where, ratio = max(ratios, key=lambda pair: pair[1])
        if ratio > self._most_gradient:
            problem = f"The gradient explodes, growing {ratio:.2g} times back to {where.label}."
            return self._scale("exploding", where, problem)
        where, ratio = min(trunk, key=lambda pair: pair[1])
        if ratio < 1 / MOST_DECAY:
            problem = f"The gradient fades, or vanishes: {ratio:.2g} of it reaches {where.label}."
            return self._scale("fading", where, problem)
        return None

    def _dead(self) -> Finding | None:
        found = [reading for reading in self.readings if self._is_dying(reading)]
        if not found:
            return None
        first = found[0]
        problem = f"{first.dead:.0%} of the units of {first.label} are dead: off for every row."
        return Finding(
            "dead", first.position, problem + _also(found), remedies.for_dead_units(first)
        )

    def _is_dying(self, reading: Reading) -> bool:
        """Deep down, rows look alike: by chance as many units are then always off as always on."""
        if reading.dead is None:
            return False
        excess = reading.dead - reading.always_on
        chance = 3.5 * math.sqrt((reading.dead + reading.always_on) / reading.width)
        return reading.dead == 1 or excess > max(chance, 0.75 if self.trained else 0.4)

    def _saturated(self, bad_inputs: bool) -> Finding | None:
        limit = 0.9 if self.trained else 0.55
        found = [reading for reading in self.hidden if (reading.saturated or 0) > limit]
        if not found:
            return None
        first = found[0]
        problem = (
            f"{first.saturated:.0%} of the values of {first.label} are saturated: "
            f"on its flat ends, where little gradient passes.{_also(found)}"
        )
        if bad_inputs:
            return Finding("saturated", first.position, problem, "Scale the inputs first.")
        return self._scale("saturated", first, problem)

    def _row(self, position: str | None) -> int:
        return next(row for row, each in enumerate(self.readings) if each.position == position)

    def _scale(self, kind: Kind, where: Reading, problem: str) -> Finding:
        remedy = remedies.for_scale(self.readings, self.weights, too_large=kind != "fading")
        return Finding(kind, where.position, problem, remedy)

    @property
    def _most_gradient(self) -> float:
        usual = BATCH_NORM_GROWTH ** min(self.batch_norms, 100)
        return MOST_GROWTH * min(usual, MOST_FROM_BATCH_NORMS)

    def _gradients(self) -> list[tuple[Reading, float]]:
        """Against the last hidden layer's. A last layer may well start at zero, and pass none."""
        last = self.hidden[-1].gradient if self.hidden else None
        return [(r, (r.gradient or 0) / last) for r in self._unnormalized()] if last else []

    def _unnormalized(self) -> Iterator[Reading]:
        """The hidden layers whose scale matters, as no norm undoes it before the next Linear."""
        for index, reading in enumerate(self.hidden):
            later = (each.part.kind for each in self.readings[index + 1 :])
            if next((kind for kind in later if kind in (*NORMS, "Linear")), None) not in NORMS:
                yield reading


def _in_trunk(reading: Reading) -> bool:
    """Inside a Residual, a branch may start at zero: the trunk carries the signal past it."""
    return "." not in reading.position


def _also(found: list[Reading]) -> str:
    more = len(found) - 1
    return f" The same goes for {more} later layer{'s' * (more > 1)}." if more else ""
