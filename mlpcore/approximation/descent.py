"""Levenberg–Marquardt on the hidden layers, with the last one solved anew for each trial.

That is variable projection: a step counts only what the last layer could not do by itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mlpcore.approximation.box import Floats
from mlpcore.approximation.fit import Fit

# A step moves about this many weights at most, which bounds its time and memory.
MOST_WEIGHTS = 1200
TRIALS = 8
# While the error is above this share of the function, float32 shows the way at twice the speed.
ROUGH = 1e-3


def descend(fit: Fit, rng: np.random.Generator) -> Iterator[Fit]:
    """Ever better fits, until no step helps."""
    damping, size = None, np.abs(fit.problem.y).max()
    while True:
        dtype = "float32" if np.sqrt(fit.loss) > ROUGH * size else "float64"
        moves = _moves(fit, rng, dtype)
        curvature, slope, stiffness = _normal_equations(fit, moves, size)
        if not slope.any():
            return
        if damping is None:
            damping = 1e-3 * np.trace(curvature) / stiffness.sum()
        least = 8 * float(np.finfo(dtype).eps) * np.max(np.diag(curvature) / stiffness)
        damping = max(damping, least, 1e-200)
        for _ in range(TRIALS):
            step = np.linalg.solve(curvature + np.diag(damping * stiffness), slope)
            trial = _stepped(fit, moves, step)
            if trial.loss < fit.loss:
                break
            damping *= 5
        else:
            return
        promised = step @ (slope + damping * stiffness * step)
        gained = (fit.loss - trial.loss) / size**2
        damping *= 0.2 if gained > 0.7 * promised else 0.6 if gained > 0.35 * promised else 1.5
        yield (fit := trial)


class _Move:
    """How some units of one layer can move: each shifts, and turns about where it is active.

    In these terms a sharp unit far from the origin is as easy to adjust as a gentle one.
    """

    def __init__(self, inputs: Floats, units: NDArray[np.int64], slopes: Floats, dtype: str):
        self.units, (points, n_in) = units, inputs.shape
        activity = np.ascontiguousarray(slopes.T[units]) ** 2 + 1e-100
        activity /= activity.sum(axis=1, keepdims=True)
        self.pivot = activity @ inputs
        self.levers = np.empty((len(units), n_in + 1, points), dtype)
        """How much each unit's sum changes at each point, by each of its moves."""
        offsets, self.levers[:, -1] = self.levers[:, :-1], 1
        np.subtract(np.ascontiguousarray(inputs.T), self.pivot[:, :, None], out=offsets)
        variance = np.sum(activity * np.einsum("uin,uin->un", offsets, offsets), axis=1) / n_in
        self.spread = np.sqrt(variance + 1e-30)[:, None]
        offsets /= self.spread[:, :, None].astype(dtype)
        self.count = len(units) * (n_in + 1)

    def effects(self, slopes: Floats, out: Floats) -> Floats:
        """Fill these rows of Jᵀ, and give the squared length for a shift of each row's unit."""
        own = np.ascontiguousarray(slopes.T[self.units])
        own[np.abs(own) < 1e-18] = 0  # their products would be subnormal, which is slow
        np.multiply(self.levers, own[:, None].astype(out.dtype), out=out.reshape(self.levers.shape))
        return np.repeat(np.sum(own**2, axis=1), self.levers.shape[1])

    def applied(self, layer: Floats, step: Floats) -> Floats:
        step, moved = step.reshape(-1, layer.shape[1]), layer.copy()
        turn = step[:, :-1] / self.spread
        moved[self.units, :-1] += turn
        moved[self.units, -1] += step[:, -1] - np.sum(turn * self.pivot, axis=1)
        return moved


def _moves(fit: Fit, rng: np.random.Generator, dtype: str) -> list[_Move]:
    hidden, problem, moves = fit.hidden, fit.problem, []
    slopes = hidden.slopes(problem.x, np.ones(hidden.width))
    for inputs, slope in zip(fit.values, slopes, strict=False):
        count = 1 + MOST_WEIGHTS // len(slopes) // (inputs.shape[1] + 1)
        units = np.sort(rng.permutation(hidden.width)[:count])
        moves.append(_Move(inputs, units, problem.emphasis * slope, dtype))
    return moves


def _by_move(moves: list[_Move], array: Floats) -> list[Floats]:
    return np.split(array, np.cumsum([move.count for move in moves])[:-1])


def _normal_equations(fit: Fit, moves: list[_Move], size: float) -> tuple[Floats, Floats, Floats]:
    """JᵀJ, Jᵀr and how strongly to damp each move, for outputs in units of `size`."""
    problem, count = fit.problem, sum(move.count for move in moves)
    curvature, slope, strength = np.zeros((count, count)), np.zeros(count), np.zeros(count)
    jacobian = np.empty((count, len(problem.x)), moves[0].levers.dtype)
    for readout, residual in zip(fit.last, fit.residual.T, strict=True):
        slopes = fit.hidden.slopes(problem.x, readout[:-1] / (size or 1))
        slopes = [problem.emphasis * each for each in slopes]
        strength += np.concatenate([*map(_Move.effects, moves, slopes, _by_move(moves, jacobian))])
        projected = fit.unexplained(jacobian)
        curvature += projected @ projected.T
        slope += projected @ (residual / (size or 1)).astype(projected.dtype)
    # Levenberg's equal damping freezes weak units, and Marquardt's hurls them: take the middle.
    return curvature, slope, np.sqrt(strength + 1e-8 * strength.mean() + 1e-100)


def _stepped(fit: Fit, moves: list[_Move], step: Floats) -> Fit:
    layers = map(_Move.applied, moves, fit.hidden.layers, _by_move(moves, step))
    return Fit(fit.problem, replace(fit.hidden, layers=tuple(layers)))
