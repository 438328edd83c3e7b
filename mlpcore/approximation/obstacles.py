"""Reasons why no network can meet a tolerance, found before the budget is spent on trying."""

import numpy as np
from numpy.typing import NDArray

from mlpcore.approximation.box import Floats
from mlpcore.approximation.result import ApproximationError
from mlpcore.approximation.target import Target, written

PIECES = 8
# This many divisions into pieces go through the 64 bits of a float.
DIVISIONS = 22
# Over this many floats, even |x|^0.1 rises more than twice as much as over one. A jump does not.
WIDE = 1 << 12


def _rounding_floor(target: Target, y: Floats, dtype: str) -> Floats:
    """For each output, the error that rounding alone gives a network with the values `y`."""
    eps = float(np.finfo(dtype).eps)
    size, span = np.abs(y).max(axis=0), np.ptp(y, axis=0)
    floor: Floats = 4 * eps * size + eps * (16 + target.box.remoteness) * span
    return floor + float(np.finfo(dtype).tiny)


def check_rounding(target: Target, y: Floats, dtype: str) -> None:
    floor = _rounding_floor(target, y, dtype)
    output = int(np.argmax(floor > target.tol))
    if floor[output] > target.tol[output]:
        raise ApproximationError(
            f"the tolerance {target.tol[output]:.3g} is impossible in {dtype}: with these bounds "
            f"and values up to {np.abs(y[:, output]).max():.3g}, rounding alone gives errors "
            f"of about {floor[output]:.1g}",
            "rounding",
        )


def check_repeatable(target: Target, x: Floats, y: Floats) -> None:
    """Ask again for some of the values, in other company."""
    change = np.abs(target(x[::-3]) - y[::-3])
    row, output = np.unravel_index(np.argmax(change / target.tol), change.shape)
    if change[row, output] > target.tol[output]:
        raise ApproximationError(
            f"f gave values {change[row, output]:.3g} apart for the same point, "
            f"{written(x[::-3][row])}: its noise is above the tolerance, or a row's value "
            "depends on the other rows",
            "noise",
        )


def check_continuous(target: Target, through: Floats, reaches: tuple[float, ...]) -> None:
    """Look for a jump along each axis from these points, as far as these shares of the box."""
    box = target.box
    grid = np.meshgrid(np.arange(len(through)), np.arange(box.dimensions), np.arange(len(reaches)))
    point, axis, reach = (index.ravel() for index in grid)
    lines = _Lines(target, through[point], axis)
    middle, length = through[point, axis], np.array(reaches)[reach] * box.half[axis]
    ends = lines.clip(np.stack([middle - length, middle + length], axis=1))
    for _ in range(DIVISIONS):
        ends = lines.oddest_piece(np.linspace(ends[:, 0], ends[:, 1], PIECES + 1, axis=1))
    # Floats crowd around 0, where only counting them leads to two neighbours.
    for _ in range(DIVISIONS):
        first, last = _rank(ends).T
        if np.all(last - first <= 1):
            break
        step = -((first - last) // PIECES)
        ranks = np.minimum(first[:, None] + step[:, None] * np.arange(PIECES + 1), last[:, None])
        ends = lines.oddest_piece(_ranked(ranks))
    _judge(lines, ends)


class _Lines:
    """Lines through the box, each parallel to an axis."""

    def __init__(self, target: Target, through: Floats, axis: NDArray[np.int64]) -> None:
        self.target, self.through, self.axis = target, through, axis

    def clip(self, positions: Floats) -> Floats:
        box = self.target.box
        return np.clip(positions, box.low[self.axis, None], box.high[self.axis, None])

    def points(self, positions: Floats) -> Floats:
        along = np.arange(self.through.shape[1]) == self.axis[:, None, None]
        return np.where(along, self.clip(positions)[:, :, None], self.through[:, None, :])

    def values(self, positions: Floats) -> Floats:
        """(line, position, output)"""
        y = self.target(self.points(positions).reshape(positions.size, -1))
        return y.reshape(*positions.shape, -1)

    def oddest_piece(self, positions: Floats) -> Floats:
        """On each line, the ends of the piece whose rise is least like the others'."""
        rises = np.diff(self.values(positions), axis=1)
        oddness = np.abs(rises - np.median(rises, axis=1, keepdims=True)) / self.target.tol
        piece = np.where(np.diff(positions) > 0, oddness.max(axis=2), -1).argmax(axis=1)
        return np.take_along_axis(positions, piece[:, None] + np.arange(2), axis=1)


def _judge(lines: _Lines, ends: Floats) -> None:
    """A network is continuous, so it misses one side of a gap by half of the gap."""
    near, far = lines.values(ends), lines.values(_ranked(_rank(ends) + np.array([-WIDE, WIDE])))
    gap, wide_gap = (np.abs(values[:, 1] - values[:, 0]) for values in (near, far))
    line, output = np.unravel_index(np.argmax(gap / lines.target.tol), gap.shape)
    size, tol = gap[line, output], lines.target.tol[output]
    if size <= 2 * tol:
        return
    where = written(lines.points(ends)[line, 1])
    if wide_gap[line, output] > 2.1 * size:
        # The target refuses a pole, if that is what lies here.
        one = _Lines(lines.target, lines.through[[line]], lines.axis[[line]])
        one.values(_ranked(_rank(ends[[line], :1]) + np.arange(-WIDE, WIDE)))
        raise ApproximationError(
            f"the tolerance {tol:.3g} is impossible: at {where}, f is so steep that it changes "
            f"by {size:.3g} when an input is rounded to the next float64",
            "rounding",
        )
    before, after = near[line, :, output]
    single = all(
        abs(value) < 1e38 and float(np.float32(value)) == value for value in (before, after)
    )
    rounded = single and size < 1e-6 * abs(after)
    remedy = "compute f in float64" if rounded else "split the bounds there, or smooth f"
    raise ApproximationError(
        f"f has a jump from {before:.9g} to {after:.9g} at {where}. A network is continuous, so "
        f"it cannot come within {tol:.3g} of both sides of a discontinuity: {remedy}",
        "jump",
    )


def _rank(x: Floats) -> NDArray[np.int64]:
    """Each float's place among all floats, counted from 0."""
    return np.where(x < 0, -1, 1) * np.abs(x).view(np.int64)


def _ranked(rank: NDArray[np.int64]) -> Floats:
    return np.where(rank < 0, -1.0, 1.0) * np.abs(rank).view(np.float64)
