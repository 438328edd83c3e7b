"""The points that a network is fitted to, and the units in which it is fitted."""

from __future__ import annotations

import numpy as np

from mlpcore.approximation import worst
from mlpcore.approximation.box import Floats
from mlpcore.approximation.fit import Fit, Problem
from mlpcore.approximation.hidden import Hidden
from mlpcore.approximation.target import Target
from mlpcore.network import MLP

MOST_EVEN = 10_000
# Within this many tolerances, it pays to aim at the largest error in place of the mean.
NEAR = 30


class Samples:
    """A fit sees inputs within [−1, 1], and outputs from their middle, in tolerances."""

    def __init__(self, target: Target, survey: Floats, dtype: str) -> None:
        """`survey` holds values of the function from all over the box."""
        self.target, self.dtype = target, dtype
        self.middle = survey.min(axis=0) / 2 + survey.max(axis=0) / 2
        self.x, self.y = np.empty((0, target.box.dimensions)), np.empty((0, survey.shape[1]))
        self._importance, self._even, self._error = np.empty(0), 0, np.inf

    def add(self, x: Floats, y: Floats) -> None:
        self.x, self.y = np.vstack([self.x, x]), np.vstack([self.y, y])
        self._importance = np.append(self._importance, np.ones(len(x)))

    def cover(self, hidden: Hidden, rng: np.random.Generator) -> None:
        """Have enough evenly spread points to pin down these layers, once they are wider."""
        box, depth = self.target.box, len(hidden.layers)
        freedom = min(hidden.size, hidden.width * (box.dimensions + 1) * depth**2)
        missing = min(200 * box.dimensions + 4 * freedom, MOST_EVEN) - self._even
        if missing > self._even // 8:
            x = box.spread(missing, rng)
            self.add(x, self.target(x))
            self._even += missing

    def emphasize(self, fit: Fit) -> None:
        """Lawson's rule: weight flows to the large errors, which leads toward the least maximum."""
        errors = np.abs(fit.errors).max(axis=1) + 1e-100
        self._error = min(self._error, float(np.sqrt(np.mean(errors**2))))
        raised = self._importance * (errors if errors.max() < NEAR else 1)
        self._importance = 0.2 + 0.8 * raised / raised.mean()

    def refine(
        self, network: MLP, fit: Fit, found: worst.Findings, rng: np.random.Generator
    ) -> None:
        """Add points near the peaks of the error, where the nearest sample does not show it."""
        target, box, seen = self.target, self.target.box, fit.errors
        peaks = found.points[(len(found.points) * rng.random(500) ** 3).astype(int)]
        x = np.vstack([found.points[:400], box.around(peaks, worst.radii(len(peaks), rng), rng)])
        y = target(x)
        errors, points = (y - network(x)) / target.tol, box.standard(x)
        distance, nearest = _nearest(points, fit.problem.x)
        shown, chosen = seen[nearest], []
        worthwhile = max(0.25, min(0.1 * found.ratio, 0.5 * np.abs(seen).max()))
        for _ in range(40 + len(self.x) // 10):
            surprise = np.abs(errors - shown).max(axis=1)
            if surprise.max() < worthwhile:
                break
            chosen.append(pick := int(surprise.argmax()))
            distances = np.sum((points - points[pick]) ** 2, axis=1)
            closer = distances <= distance
            distance[closer], shown[closer] = distances[closer], errors[pick]
        self.add(x[chosen], y[chosen])

    def problem(self) -> Problem:
        box, y = self.target.box, (self.y - self.middle) / self.target.tol
        # Huge weights that cancel trap the search, and magnify rounding. The ridge keeps them
        # out, and gives way as the error falls.
        progress = min(1, max(self._error, 1e-3) / max(1.0, np.abs(y).max()))
        ridge = max(3e-3 * progress, 2 * float(np.finfo(self.dtype).eps) * box.remoteness)
        emphasis = np.sqrt(self._importance / self._importance.sum())[:, None]
        return Problem(box.standard(self.x), y, emphasis, ridge)

    def network(self, fit: Fit, seed: int, compile: bool | str) -> MLP:
        """The fit as an ordinary network, in the user's own units."""
        box, layers = self.target.box, [layer.copy() for layer in (*fit.hidden.layers, fit.last)]
        layers[0][:, :-1] /= box.half
        layers[0][:, -1] -= layers[0][:, :-1] @ box.center
        layers[-1] *= self.target.tol[:, None]
        layers[-1][:, -1] += self.middle
        widths, activation = [box.dimensions, *map(len, layers)], fit.hidden.activation
        net = MLP(widths, activation, dtype=self.dtype, device="cpu", compile=compile, seed=seed)
        arrays = [part for layer in layers for part in (layer[:, :-1], layer[:, -1])]
        net.load_state_dict(dict(zip(net.state_dict(), arrays, strict=True)))
        return net


def _nearest(points: Floats, among: Floats) -> tuple[Floats, list[int]]:
    """Squared distances and rows. Differences keep the digits that a matrix product would lose."""
    columns, rows = np.ascontiguousarray(among.T), []
    for point in points:
        rows.append(int(np.sum((columns - point[:, None]) ** 2, axis=0).argmin()))
    return np.sum((points - among[rows]) ** 2, axis=1), rows
