"""The domain of a function, and points in it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpcore.inputs import host_array

Floats = NDArray[np.float64]
# Within these lengths, weights in the inputs' own units neither overflow nor vanish.
SHORTEST, LONGEST = 1e-150, 1e150


@dataclass(frozen=True, eq=False)
class Box:
    low: Floats
    high: Floats

    @classmethod
    def of(cls, bounds: Any) -> Box:
        pairs = np.atleast_2d(host_array(bounds, "bounds")).astype(np.float64)
        if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
            raise ValueError(
                f"bounds must hold a pair (low, high) for each input, not shape {np.shape(bounds)}"
            )
        for column, (low, high) in enumerate(pairs.tolist()):
            label = f"the bounds of input {column}, ({low}, {high}),"
            if not np.isfinite([low, high]).all():
                raise ValueError(f"{label} must be finite")
            if low > high:
                raise ValueError(f"{label} are reversed: give (low, high)")
            if low == high:
                raise ValueError(f"{label} are equal: fix that input inside f")
            if not SHORTEST <= high - low <= LONGEST:
                raise ValueError(f"{label} must be from {SHORTEST} to {LONGEST} apart")
        return cls(pairs[:, 0].copy(), pairs[:, 1].copy())

    @property
    def dimensions(self) -> int:
        return len(self.low)

    @property
    def half(self) -> Floats:
        return (self.high - self.low) / 2

    @property
    def center(self) -> Floats:
        return self.low + self.half

    @property
    def remoteness(self) -> float:
        """How many times coarser the floating-point numbers are here than in [−1, 1]."""
        return float(np.max(np.abs(self.center) / self.half + 1))

    def standard(self, x: Floats) -> Floats:
        """The same points with the box mapped to [−1, 1]."""
        return (x - self.center) / self.half

    def clip(self, x: Floats) -> Floats:
        return np.clip(x, self.low, self.high)

    def spread(self, count: int, rng: np.random.Generator) -> Floats:
        """Points that cover the box evenly, a few of them on its faces, edges and corners."""
        # Multiples of one irrational step for each axis leave no gaps as random points do.
        root = 2.0
        for _ in range(64):
            root = (1 + root) ** (1 / (self.dimensions + 1))
        steps = root ** -np.arange(1.0, self.dimensions + 1)
        turns = rng.random(self.dimensions) + np.arange(count)[:, None] * steps
        x = self.low + 2 * self.half * (turns - np.floor(turns))
        outer = x[: max(2, count * (self.dimensions - 1) // (4 * self.dimensions + 16))]
        pushed = rng.random(outer.shape) < rng.uniform(0.2, 1.1, (len(outer), 1)) ** 2
        outer[pushed] = np.where(outer < self.center, self.low, self.high)[pushed]
        x[0], x[1] = self.low, self.high
        return self.clip(x)

    def landmarks(self, rng: np.random.Generator) -> Floats:
        """Points made of bounds, middles and zeros, where functions tend to misbehave."""
        values = np.stack([self.low, self.high, self.center, self.clip(0 * self.low)])
        picks = rng.integers(4, size=(2048, self.dimensions))
        picks[:512] %= 2
        picks[:4] = np.arange(4)[:, None]
        return np.unique(np.take_along_axis(values, picks, axis=0), axis=0)

    def around(self, x: Floats, radii: Floats, rng: np.random.Generator) -> Floats:
        """A random point near each of `x`, by radii that are shares of the box."""
        moves = rng.standard_normal(x.shape)
        if self.dimensions > 1:  # moves along some axes alone stay on a face or a kink
            moves *= rng.random(x.shape) < 0.7
        return self.clip(x + moves * radii[:, None] * self.half)
