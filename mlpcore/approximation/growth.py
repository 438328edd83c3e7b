"""Widening a network: of many random units, those that remove the most error join it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mlpcore.approximation.box import Floats
from mlpcore.approximation.fit import Fit

# Candidates that differ by less than the root of this share count as alike.
ALIKE = 1e-8
# This share of the last layer's units has to compete with newcomers for its place.
CHALLENGED = 0.3


def widen(fit: Fit, count: int, rng: np.random.Generator) -> Fit:
    """`count` more units in each layer. Some of the last layer's old ones may be replaced too."""
    hidden, spare = fit.hidden, min(100, int(CHALLENGED * fit.hidden.width))
    inputs, layers, added = fit.problem.x, [], 0
    for old in hidden.layers:
        wanted = count + spare * (old is hidden.layers[-1])
        old = np.insert(old, [-1] * added, 0, axis=1)  # old units ignore the new ones
        offered = _candidates(fit, old, inputs, wanted + min(300, 60 + 3 * wanted), rng)
        # Units that only hand on what the layer before has just gained.
        relays = 0.5 * np.eye(added, old.shape[1], inputs.shape[1] - added)
        offered = np.vstack([offered, relays])
        chosen = _most_useful(fit, hidden.units(offered, inputs), wanted)
        layers.append(np.vstack([old, offered[chosen]]))
        inputs, added = hidden.units(layers[-1], inputs), wanted
    wider = Fit(fit.problem, replace(hidden, layers=tuple(layers)))
    kept = _survivors(wider.root[:-1], wider.last[:, :-1].T, hidden.width + count)
    return Fit(fit.problem, replace(hidden, layers=(*layers[:-1], layers[-1][kept])))


def _candidates(
    fit: Fit, old: Floats, inputs: Floats, count: int, rng: np.random.Generator
) -> Floats:
    """Units that switch between a sample with a large error and another, near or far."""
    residual = fit.residual[: len(inputs)]
    blame = np.sum(residual**2, axis=1) + 1e-200
    weights, anchors = np.empty((2, count, inputs.shape[1]))
    for unit, row in enumerate(rng.choice(len(inputs), count, p=blame / blame.sum())):
        offsets = inputs - inputs[row]
        distances = np.einsum("ni,ni->n", offsets, offsets)
        opposed = residual @ residual[row] < 0
        if unit % 3 == 0 and opposed.any():  # where the error next changes its sign
            other = row = np.where(opposed, distances, np.inf).argmin()
        else:
            rank = int(4 * (len(inputs) / 4) ** rng.random())
            other = np.argpartition(distances, rank)[rank]
        weights[unit], anchors[unit] = offsets[other] / (distances[other] + 1e-30), inputs[row]
    weights *= rng.uniform(0.5, 2.5, (count, 1))
    if len(old):  # a direction that has proved useful may be so again elsewhere
        copies = count // 3
        weights[:copies] = old[rng.integers(len(old), size=copies), :-1]
        weights[:copies] *= rng.lognormal(0, 0.5, (copies, 1))
    return np.column_stack([weights, rng.normal(0, 0.5, count) - np.sum(weights * anchors, axis=1)])


def _most_useful(fit: Fit, features: Floats, count: int) -> NDArray[np.int64]:
    patterns = fit.unexplained((fit.problem.emphasis * features).T)
    overlaps = patterns @ patterns.T
    overlaps += np.diag(fit.problem.ridge**2 + ALIKE * np.diag(overlaps))
    root = np.linalg.inv(np.linalg.cholesky(overlaps)).T
    return _survivors(root, root @ (root.T @ (patterns @ fit.residual)), count)


def _survivors(root: Floats, weights: Floats, count: int) -> NDArray[np.int64]:
    """Drop the unit that a least-squares fit would miss least, until `count` are left.

    Unlike adding them one by one, this keeps units that help only together, as for a bump.
    `weights` solve the fit, and root · rootᵀ is the inverse of its normal matrix.
    """
    units, root, weights = np.arange(len(root)), np.array(root, order="C"), weights.copy()
    for left in range(len(units), count, -1):
        lengths = np.einsum("ui,ui->u", root[:left], root[:left])
        dropped = np.argmin(np.sum(weights[:left] ** 2, axis=1) / lengths)
        shares = root[:left] @ root[dropped] / lengths[dropped]
        for array in (root, weights):
            array[:left] -= np.outer(shares, array[dropped])
            array[dropped] = array[left - 1]
        units[dropped] = units[left - 1]
    return np.sort(units[:count])
