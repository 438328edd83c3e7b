"""Measuring a network: the search for the points where it is furthest from the function."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mlpcore.approximation.box import Floats
from mlpcore.approximation.target import MOST_ROWS, Target
from mlpcore.network import MLP

TRIES = 8
# Near a root or a cusp the error has features down to this share of the box.
FINEST = 1e-15


@dataclass(frozen=True)
class Effort:
    points: int
    climbers: int
    steps: int


@dataclass(frozen=True, eq=False)
class Findings:
    """The peaks of the error, worst first."""

    points: Floats
    misses: Floats
    """|network − f| at each point, for each output."""
    ratio: float
    """The largest miss, in tolerances."""


def search(
    target: Target, network: MLP, known: Floats, effort: Effort, rng: np.random.Generator
) -> Findings:
    """Try fresh points, `known` points and their surroundings, then climb from the worst."""
    box = target.box
    nearby = known[rng.integers(len(known), size=min(effort.points // 4, 16 * len(known)))]
    nearby = box.around(nearby, radii(len(nearby), rng), rng)
    points = np.concatenate([box.spread(effort.points, rng), box.landmarks(rng), known, nearby])
    pieces = np.array_split(points, -(-len(points) // MOST_ROWS))
    finalists = [_starts(target, network, piece, effort.climbers, rng)[0] for piece in pieces]
    x, output = _starts(target, network, np.concatenate(finalists), effort.climbers, rng)

    each, best = np.arange(len(x)), misses(target, network, x)
    reach = np.full(len(x), 0.5 * effort.points ** (-1 / box.dimensions))
    for _ in range(effort.steps):
        # Most tries follow each climber's own pace. One is of any size, to catch spikes.
        sizes = reach[:, None] * rng.lognormal(0, 1, (len(x), TRIES))
        sizes[:, 0] = radii(len(x), rng)
        tried = box.around(np.repeat(x, TRIES, axis=0), sizes.ravel(), rng)
        found = misses(target, network, tried)
        pick = found.reshape(len(x), TRIES, -1)[each, :, output].argmax(axis=1)
        row = each * TRIES + pick
        higher = found[row, output] > best[each, output]
        x[higher], best[higher] = tried[row[higher]], found[row[higher]]
        reach = np.where(higher, np.sqrt(reach * sizes[each, pick]), reach / 3)
    ratios = np.max(best / target.tol, axis=1)
    order = np.argsort(-ratios, kind="stable")
    return Findings(x[order], best[order], float(ratios.max()))


def misses(target: Target, network: MLP, x: Floats) -> Floats:
    """|network − f|, in which a NaN from the network counts as infinite."""
    found: Floats = np.abs(network(x) - target(x))
    return np.where(np.isnan(found), np.inf, found)


def radii(count: int, rng: np.random.Generator) -> Floats:
    """Shares of the box of every order of size, the larger ones more often."""
    return 0.3 * FINEST ** (rng.random(count) ** 2)


def _starts(
    target: Target, network: MLP, x: Floats, count: int, rng: np.random.Generator
) -> tuple[Floats, NDArray[np.int64]]:
    """For each output, the worst point in each of its worst cells, so that climbers spread out."""
    box, each = target.box, max(4, count // network.n_out)
    across = max(2.0, (8 * count) ** (1 / box.dimensions))
    corner = np.floor((box.standard(x) + 1) * (across / 2) + rng.random(box.dimensions))
    cell = corner @ rng.random(box.dimensions)
    rows = []
    for column in misses(target, network, x).T:
        order = np.argsort(-column)
        rows.append(order[np.sort(np.unique(cell[order], return_index=True)[1])[:each]])
    return x[np.concatenate(rows)], np.repeat(np.arange(len(rows)), list(map(len, rows)))
