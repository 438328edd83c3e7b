"""The default recipe: an ensemble over folds, each member kept at its best epoch.

It was chosen by experiment, and depends only on the size of a table and its column types.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpcore import Activation, Cosine, Dropout, Ensemble, History, Layer, Linear, Muon, Sequential
from mlpcore.estimators.best import Best
from mlpcore.estimators.encoder import Encoder
from mlpcore.estimators.examples import Batches, Examples, Rows
from mlpcore.estimators.preparation import Preparation
from mlpcore.estimators.tasks import Task
from mlpcore.randomness import generator

_FOLDS, _MOST_HELD_OUT = 8, 20_000
_LEAST_ROWS_TO_SPLIT = 2 * _FOLDS
_PEAK_RATE = 1.5e-2
# Small tables need more epochs to make up the steps, and huge ones get fewer.
_EPOCHS, _LEAST_STEPS, _MOST_ROWS_SEEN = 25, 700, 4_000_000
# How often in a run each member is scored on its held-out rows.
_CHECKS = 30


def knots_for(rows: int, columns: int) -> int:
    knots = min(32, (256 if rows < 2_000 else 640) // columns)
    return knots if knots >= 4 else 0


def members_for(rows: int) -> int:
    return 8 if rows <= 200_000 else 4


def build(
    preparation: Preparation, task: Task, rows: int, seeds: list[int], device: str
) -> Ensemble:
    encoder = Encoder(preparation, rich=True)
    width = 64 if rows < 2_000 else 80 if rows < 10_000 else 128
    layers: list[Layer] = [encoder]
    for n_in in (encoder.n_out, width, width):
        layers += [Linear(n_in, width), Activation("silu"), Dropout(0.1)]
    layers.append(Linear(width, task.n_out))
    options = {"n_in": preparation.width, "init": "lecun_normal", "device": device}
    return Ensemble([Sequential(layers, seed=seed, **options) for seed in seeds])  # type: ignore[arg-type]


def _optimizer(lr: float | _Annealing) -> Muon:
    return Muon(lr, betas=(0.9, 0.95), weight_decay=0.1)


@dataclass
class _Annealing:
    """A cosine over the steps or over a member's share of the time, whichever ends first."""

    steps: int
    deadline: float
    turns_left: int
    """The members that this one's core has yet to train, itself included."""
    began: float | None = None

    def __post_init__(self) -> None:
        self.cosine = Cosine(_PEAK_RATE, self.steps, self.steps // 20)

    def time_spent(self) -> float:
        if self.began is None:
            return 0
        allowed = max(1e-6, (self.deadline - self.began) / self.turns_left)
        return (time.monotonic() - self.began) / allowed

    def __call__(self, step: int) -> float:
        if self.deadline < math.inf and self.began is None:
            self.began = time.monotonic()
        return self.cosine(max(step, int(self.time_spent() * self.steps)))


@dataclass
class Budget:
    threads: int
    seconds: float
    progress: bool | None


def run(
    ensemble: Ensemble,
    examples: Examples,
    task: Task,
    validation: Rows | None,
    budget: Budget,
    incremental: bool,
) -> int:
    """Returns the number of epochs."""
    if incremental:
        histories = _train_once(ensemble, examples, task, budget)
    else:
        histories = _train(ensemble, examples, task, validation, budget)
    return max(len(history.loss) for history in histories)


def _train(
    ensemble: Ensemble,
    examples: Examples,
    task: Task,
    validation: Rows | None,
    budget: Budget,
) -> list[History]:
    held_out = _folds(examples, task, ensemble) if validation is None else []
    rows = [examples.without(fold) for fold in held_out] or [examples.usable] * len(ensemble)
    judged: list[Any] = [examples.take(fold) for fold in held_out] or [validation] * len(ensemble)
    best = [Best(net, own, task.error) for net, own in zip(ensemble, judged, strict=True) if own]

    batch_size, epochs, steps = _length_of_run(len(rows[0]))
    schedules = _schedules(ensemble, steps, budget)
    # More often at first, since a few noisy rows are learned by heart within a few epochs.
    checked = {round(epochs * (k / _CHECKS) ** 2) for k in range(_CHECKS)}
    # After a warm start, the schedule begins again and the present weights are the ones to beat.
    for member in ensemble:
        member._model.clock.schedules.clear()
    for each in best:
        if each.network._model.clock.step:
            each.check()
    histories = _fit(
        ensemble,
        examples,
        task,
        rows,
        batch_size,
        budget,
        optimizer=[_optimizer(schedule) for schedule in schedules],
        epochs=epochs,
        stop=[lambda s=schedule: s.time_spent() >= 1 for schedule in schedules],
        callback=[lambda h, b=b: b.check() if len(h.loss) in checked else None for b in best]
        or None,
    )
    for each in best:
        each.check()
        each.restore()
    if best and task.needs_calibration:
        _calibrate(task, ensemble, best, validation)
    return histories


def _length_of_run(rows: int) -> tuple[int, int, int]:
    """The batch size, the epochs and the steps in all, for a member with this many rows."""
    batch_size = min(max(rows // 8, 32), 512 if rows < 10_000 else 1024)
    batches = math.ceil(rows / batch_size)
    epochs = max(_EPOCHS, _LEAST_STEPS // max(batches, 3))
    epochs = max(1, min(epochs, _MOST_ROWS_SEEN // rows))
    return batch_size, epochs, epochs * batches


def _schedules(ensemble: Ensemble, steps: int, budget: Budget) -> list[_Annealing]:
    """One for each member. On the CPU members take turns at the cores, and so share the time."""
    at_once = budget.threads if ensemble.device == "cpu" else len(ensemble)
    turns = math.ceil(len(ensemble) / at_once)
    deadline = time.monotonic() + budget.seconds
    return [
        _Annealing(steps, deadline, turns - position // at_once)
        for position in range(len(ensemble))
    ]


def _train_once(
    ensemble: Ensemble, examples: Examples, task: Task, budget: Budget
) -> list[History]:
    """One pass, for `partial_fit`: with no end in sight, the learning rate is steady."""
    rows = [examples.usable] * len(ensemble)
    return _fit(
        ensemble, examples, task, rows, 128, budget, optimizer=_optimizer(_PEAK_RATE / 3), epochs=1
    )


def _fit(
    ensemble: Ensemble,
    examples: Examples,
    task: Task,
    rows: list[np.ndarray],
    batch_size: int,
    budget: Budget,
    **options: Any,
) -> list[History]:
    options |= {"loss": task.loss, "threads": budget.threads, "progress": budget.progress}
    if examples.x is None:
        sources = [
            Batches(
                examples, own, batch_size, np.random.default_rng(i), lambda r: (r.x, r.y, r.weights)
            )
            for i, own in enumerate(rows)
        ]
        return ensemble.fit(batches=sources, **options)
    return ensemble.fit(
        examples.x,
        examples.y,
        rows=rows,
        sample_weight=examples.weights,
        batch_size=batch_size,
        **options,
    )


def _folds(examples: Examples, task: Task, ensemble: Ensemble) -> list[np.ndarray]:
    # By the ensemble's own seed, so that after a warm start each member holds out the same rows.
    order = examples.shuffled(task, generator(ensemble[0]._model.clock.seed, "validation"))
    if len(order) < _LEAST_ROWS_TO_SPLIT:
        return []
    # Folds of one size give every member the same compiled steps.
    size = examples.most_held_out(min(len(order) // _FOLDS, _MOST_HELD_OUT))
    return [order[size * (i % _FOLDS) :][:size] for i in range(len(ensemble))]


def _calibrate(task: Task, ensemble: Ensemble, best: list[Best], own: Rows | None) -> None:
    if own is not None:
        task.calibrate(ensemble(own.x), own.y, own.weights)
        return
    weights = [each.held_out.weights for each in best if each.held_out.weights is not None]
    task.calibrate(
        np.concatenate([each.fair_outputs(best[i - 1]) for i, each in enumerate(best)]),
        np.concatenate([each.held_out.y for each in best]),
        np.concatenate(weights) if weights else None,
    )
