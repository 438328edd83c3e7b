"""The last layer by least squares, for given hidden layers."""

from dataclasses import dataclass

import numpy as np

from mlpcore.approximation.box import Floats
from mlpcore.approximation.hidden import Hidden
from mlpcore.backends.locks import cached_property


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimize Σ (emphasis · (output − y))² + Σ (ridge · weight of the last layer)²."""

    x: Floats
    y: Floats
    emphasis: Floats
    """A column of length 1."""
    ridge: float


class Fit:
    def __init__(self, problem: Problem, hidden: Hidden) -> None:
        self.problem, self.hidden = problem, hidden
        self.values = hidden.values(problem.x)
        rows, unknowns = len(problem.x), hidden.width + 1
        # The ridge is further rows. QR keeps the digits that normal equations would lose.
        system = np.zeros((rows + hidden.width, unknowns + problem.y.shape[1]), order="F")
        self._design, wanted = system[:, :unknowns], system[:, unknowns:]
        self._design[:rows, :-1], self._design[:rows, -1] = self.values[-1], 1
        wanted[:rows] = problem.y
        system[:rows] *= problem.emphasis
        np.fill_diagonal(system[rows:], problem.ridge)
        self._triangle, reduced = np.hsplit(np.linalg.qr(system, mode="r")[:unknowns], [unknowns])
        self.last: Floats = np.linalg.solve(self._triangle, reduced).T
        """A row for each output: its weights, then its bias."""
        self.residual: Floats = wanted - self._design @ self.last.T
        self.loss = float(np.sum(self.residual**2))

    @property
    def errors(self) -> Floats:
        """y − output at each point."""
        return self.residual[: len(self.problem.x)] / self.problem.emphasis

    @cached_property
    def root(self) -> Floats:
        """root · rootᵀ is the inverse of the normal matrix."""
        return np.linalg.inv(self._triangle)

    @cached_property
    def _basis(self) -> Floats:
        return self._design @ self.root

    def unexplained(self, patterns: Floats) -> Floats:
        """Of each row of values at the points, what the last layer cannot make: a `residual`."""
        basis, points = self._basis.astype(patterns.dtype, copy=False), patterns.shape[1]
        left: Floats = -(patterns @ basis[:points]) @ basis.T
        left[:, :points] += patterns
        return left
