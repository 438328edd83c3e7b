"""Keeping the weights that did best on held-out rows."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from mlpcore import Sequential
from mlpcore.estimators.examples import Rows
from mlpcore.estimators.tasks import Matrix

# On so few rows, the outputs of this many checks are kept for `fair_outputs`.
_FEW_ROWS, _MOST_KEPT = 500, 40


class Best:
    """The weights with the lowest `error` on held-out rows so far, and their outputs there."""

    def __init__(
        self,
        network: Sequential,
        held_out: Rows,
        error: Callable[[Matrix, Matrix, Matrix | None], float],
    ) -> None:
        self.network, self.held_out, self.measure = network, held_out, error
        self.error, self.errors = math.inf, list[float]()
        self.weights: dict[str, Matrix] = {}
        self.outputs = np.zeros((len(held_out.y), network.n_out))
        self._earlier: list[Matrix] = []

    def check(self) -> None:
        outputs = self.network(self.held_out.x)
        self.errors.append(self.measure(outputs, self.held_out.y, self.held_out.weights))
        if len(outputs) <= _FEW_ROWS and len(self._earlier) < _MOST_KEPT:
            self._earlier.append(outputs)
        if self.errors[-1] < self.error:
            self.error, self.outputs = self.errors[-1], outputs
            self.weights = self.network.state_dict()

    def fair_outputs(self, other: Best) -> Matrix:
        """Few rows flatter the check that they chose, so take them at the one `other` chose."""
        chosen = int(np.argmin(other.errors))
        return self._earlier[chosen] if chosen < len(self._earlier) else self.outputs

    def restore(self) -> None:
        if self.weights:
            self.network.load_state_dict(self.weights)
