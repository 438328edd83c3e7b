"""Rounds of widening, fitting, measuring and adding samples, until the tolerance holds."""

import math
import time
from dataclasses import dataclass, field

import numpy as np

from mlpcore.approximation import obstacles, worst
from mlpcore.approximation.descent import descend
from mlpcore.approximation.fit import Fit
from mlpcore.approximation.growth import widen
from mlpcore.approximation.hidden import Hidden
from mlpcore.approximation.result import Approximation, ApproximationError, Cause
from mlpcore.approximation.samples import Samples
from mlpcore.approximation.target import Target, written
from mlpcore.network import MLP

# The share of the tolerance that a measured error may take. The rest is for what it missed.
MARGIN = 0.9
SURVEY = 1 << 14
MOST_STEPS = 30
# So many rounds without real progress are a stall.
PATIENCE = 5


@dataclass(frozen=True)
class Budget:
    """The clock only ever ends a search: it never steers one, so a seed fixes the result."""

    seconds: float
    max_width: int
    start: float = field(default_factory=lambda: time.monotonic())

    def is_spent(self) -> bool:
        return time.monotonic() - self.start > self.seconds


@dataclass(eq=False)
class _Attempt:
    fit: Fit
    network: MLP
    found: worst.Findings
    ratio: float
    """The largest error known so far, in tolerances."""


class Rounds:
    def __init__(self, target: Target, dtype: str, checks: int, budget: Budget, seed: int) -> None:
        self.target, self.budget, self.seed = target, budget, seed
        self.rng = rng = np.random.default_rng(seed)
        box = target.box
        points = min(checks, 4096 * box.dimensions)
        self.quick = worst.Effort(points, climbers=min(64 * box.dimensions, 400), steps=12)
        self.thorough = worst.Effort(checks, climbers=min(checks // 16, 512), steps=60)
        x = np.vstack([box.landmarks(rng), box.spread(min(SURVEY, checks), rng)])
        y = target(x)
        extremes = np.concatenate([y.argmin(axis=0), y.argmax(axis=0)])
        obstacles.check_rounding(target, y, dtype)
        obstacles.check_repeatable(target, x, y)
        obstacles.check_continuous(target, np.vstack([x[-16:], x[extremes[:16]]]), (2, 0.1))
        self.samples = Samples(target, y, dtype)
        self.samples.add(x[extremes], y[extremes])

    def run(self, hidden: Hidden) -> Approximation:
        best, records, more, waits = None, [], 1, 0
        while True:
            fit = self._fitted(hidden, more)
            hidden, attempt = fit.hidden, self._measured(fit, self.quick)
            if attempt.ratio <= MARGIN:
                attempt = self._measured(fit, self.thorough)
                if attempt.ratio <= MARGIN:
                    return self._result(attempt)
            obstacles.check_continuous(self.target, attempt.found.points[:3], (1e-2, 1e-6))
            best = self._better(best, attempt)
            records.append((hidden.width, best.ratio))
            if cause := self._reason_to_stop(attempt, records):
                return self._last_chance(best.fit, cause)
            self.samples.emphasize(fit)
            self.samples.refine(attempt.network, fit, attempt.found, self.rng)
            # Close to the goal, or short of samples, a network may not need more units.
            fitted = np.abs(fit.errors).max()
            waits = waits + 1 if waits < 2 and fitted < max(1.5, attempt.ratio / 4) else 0
            more = 0 if waits else self._growth(hidden, fitted)

    def _growth(self, hidden: Hidden, fitted: float) -> int:
        share = 0.3 if len(hidden.layers) == 1 and fitted > 3 else 0.2
        return min(1 + int(share * hidden.width), self.budget.max_width - hidden.width)

    def _fitted(self, hidden: Hidden, more: int) -> Fit:
        self.samples.cover(hidden, self.rng)
        fit = widen(Fit(self.samples.problem(), hidden), more, self.rng)
        losses, steps = [fit.loss], descend(fit, self.rng)
        while np.abs(fit.errors).max() > 0.7 * MARGIN and not self.budget.is_spent():
            fit = next(steps, fit)
            losses.append(fit.loss)
            if len(losses) > MOST_STEPS or (len(losses) > 4 and losses[-1] > 0.85 * losses[-5]):
                break
        return fit

    def _measured(self, fit: Fit, effort: worst.Effort) -> _Attempt:
        """Only a network that may be returned is worth compiling."""
        network = self.samples.network(fit, self.seed, "auto" if effort is self.thorough else False)
        found = worst.search(self.target, network, self.samples.x, effort, self.rng)
        return _Attempt(fit, network, found, found.ratio)

    def _better(self, best: _Attempt | None, attempt: _Attempt) -> _Attempt:
        if best is None:
            return attempt
        # The older one may look better only because a spike had not been found yet.
        misses = worst.misses(self.target, best.network, attempt.found.points)
        best.ratio = max(best.ratio, float(np.max(misses / self.target.tol)))
        return best if best.ratio < attempt.ratio else attempt

    def _reason_to_stop(self, attempt: _Attempt, records: list[tuple[int, float]]) -> Cause | None:
        width, ratio = records[-1]
        old_width, old_ratio = records[-PATIENCE - 1] if len(records) > PATIENCE else (0, math.inf)
        if ratio > old_ratio / 2 and self._rounding(attempt) > ratio / 4:
            return "rounding"
        if old_width == width == self.budget.max_width and ratio > 0.9 * old_ratio:
            return "max_width"
        return "seconds" if self.budget.is_spent() else None

    def _rounding(self, attempt: _Attempt) -> float:
        """How far the network is from the fit that it stands for, in tolerances."""
        errors = (self.samples.y - attempt.network(self.samples.x)) / self.target.tol
        return float(np.abs(errors - attempt.fit.errors).max())

    def _last_chance(self, fit: Fit, cause: Cause) -> Approximation:
        attempt = self._measured(fit, self.thorough)
        best, budget = self._result(attempt), self.budget
        if attempt.ratio <= MARGIN:
            return best
        reason = {
            "rounding": f"rounding makes it impossible here in {self.samples.dtype}",
            "max_width": f"the budget of max_width={budget.max_width} ran out",
            "seconds": f"the budget of seconds={budget.seconds:g} ran out",
        }[cause]
        output = int(np.argmax(best.errors / self.target.tol))
        error = ApproximationError(
            f"the tolerance {self.target.tol[output]:.3g} was not reached with a margin of "
            f"{1 - MARGIN:.0%}: {reason}. The best network, this error's .best, has width "
            f"{best.width} and misses by {best.errors[output]:.3g} at "
            f"{written(attempt.found.points[0])}",
            cause,
        )
        error.best = best
        raise error

    def _result(self, attempt: _Attempt) -> Approximation:
        misses = attempt.found.misses
        return Approximation(
            network=attempt.network,
            width=attempt.fit.hidden.width,
            error=float(misses.max()),
            worst_point=attempt.found.points[misses.max(axis=1).argmax()],
            errors=misses.max(axis=0),
            _target=self.target,
        )
