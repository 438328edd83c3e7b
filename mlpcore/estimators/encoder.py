"""The first layer of an estimator's networks: prepared columns to features."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mlpcore import Layer, formulas
from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.estimators.features import ONE_HOT_LEVELS
from mlpcore.estimators.preparation import Preparation

_VECTOR_SIZE = 8
_CLIP = 3.0


class Encoder(Layer):
    """Numbers are softly clipped, and also written as ramps between their quantiles.

    A category with few levels is one-hot; one with many, or a recurring number, is a learned
    vector. Without `rich`, numbers pass as they are and every category is one-hot.
    """

    def __init__(self, preparation: Preparation, rich: bool) -> None:
        self.rich, self.numbers = rich, len(preparation.numbers)
        self.plain = self.numbers + len(preparation.flagged)
        self.ramped = [i for i, number in enumerate(preparation.numbers) if number.knots]
        self.knots = np.array([preparation.numbers[i].knots for i in self.ramped]).T
        counts = dict(enumerate(preparation.id_counts, self.plain))
        first_category = self.plain + len(preparation.spiked)
        self.one_hot = {
            column: count - 1
            for column, count in counts.items()
            if column >= first_category and (count - 1 <= ONE_HOT_LEVELS or not rich)
        }
        self.embedded = {c: count for c, count in counts.items() if c not in self.one_hot}
        self.ramps = self.knots[1:].size
        self.statistics = ("starts", "slopes") if self.ramps else ()
        if any(self.one_hot.values()):
            self.statistics += ("levels",)
        self.n_out = (
            self.plain + self.ramps + sum(self.one_hot.values()) + _VECTOR_SIZE * len(self.embedded)
        ) or 1

    def init(self, rng: np.random.Generator) -> Mapping[str, Any]:
        # A table's own numbers are weights, not constants, so like tables share compiled code.
        weights = {}
        if self.ramps:
            gaps = np.diff(self.knots, axis=0).ravel()
            weights["starts"] = self.knots[:-1].ravel()
            weights["slopes"] = np.divide(1, gaps, out=np.zeros_like(gaps), where=gaps > 1e-6)
        if levels := [level + 1.0 for count in self.one_hot.values() for level in range(count)]:
            weights["levels"] = np.array(levels)
        for column, count in self.embedded.items():
            weights[f"vectors{column}"] = rng.normal(0, 0.05, (count, _VECTOR_SIZE))
        return weights

    def forward(self, xp: Namespace, weights: Mapping[str, Array], h: Array) -> Array:
        parts = []
        if self.plain:
            z = h[:, : self.plain]
            parts.append(z / xp.sqrt(1 + (z / _CLIP) ** 2) if self.rich else z)
        if self.ramps:
            repeated = xp.concat([h[:, self.ramped]] * (len(self.knots) - 1), axis=1)
            parts.append(
                0.5 * xp.clip((repeated - weights["starts"]) * weights["slopes"], 0, 1) - 0.25
            )
        if "levels" in weights:
            picked = [column for column, count in self.one_hot.items() for _ in range(count)]
            parts.append(xp.astype(h[:, picked] == weights["levels"], h.dtype))
        for column in self.embedded:
            parts.append(formulas.embedding(xp, h[:, column], weights[f"vectors{column}"]))
        return xp.concat(parts, axis=1) if parts else 0 * h[:, :1]
