"""The loop of `fit`: epochs, validation, early stopping, checkpoints and progress."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from mlpcore.backends.dispatch import Place
from mlpcore.container import Contents
from mlpcore.names import whole_number
from mlpcore.optimizers import LBFGS, Optimizer
from mlpcore.training.checkpoint import Checkpoint, RunState, describe_optimizer, digest
from mlpcore.training.data import Dataset
from mlpcore.training.epochs import ArrayEpochs, IterableEpochs, Position, split
from mlpcore.training.history import History
from mlpcore.training.lbfgs import FullBatch
from mlpcore.training.problem import Problem
from mlpcore.training.progress import ProgressBar
from mlpcore.training.snapshot import Snapshot
from mlpcore.training.trainer import DivergenceError


@dataclass
class Options:
    optimizer: Optimizer | LBFGS
    epochs: int | None
    batch_size: int
    shuffle: bool
    validation: Any
    patience: int | None
    callback: Callable[[History], object] | None
    checkpoint: str | os.PathLike[str] | None
    progress: bool | None


def fit(
    problem: Problem,
    x: Any,
    y: Any,
    sample_weight: Any,
    options: Options,
    contents: Callable[[], Contents],
    chosen_seed: int | None,
) -> History:
    is_array = hasattr(x, "shape") or isinstance(x, Mapping)
    streamed = y is None and isinstance(x, Iterable) and not is_array
    if streamed and sample_weight is not None:
        raise TypeError("with an iterable, sample weights go in each batch: (x, y, sample_weight)")
    data = None if streamed else problem.dataset(x, y, sample_weight)
    run = _Run(problem, data, x, options)
    try:
        if isinstance(options.optimizer, LBFGS):
            run.minimize(options.optimizer)
        else:
            run.descend(options.optimizer, contents, chosen_seed)
    except DivergenceError as error:
        when = f"in epoch {len(run.state.history.loss) + 1}, at step"
        raise DivergenceError(str(error).replace("at step", when, 1)) from None
    finally:
        run.bar.close()
        for store in problem.model.stores.values():
            if store.home.place.key != problem.model.placement.home.key:
                store.move(problem.model.placement.home)
    if run.state.best is not None:
        run.state.best.restore(problem.model)
    return run.state.history


class _Run:
    def __init__(
        self, problem: Problem, data: Dataset | None, source: Any, options: Options
    ) -> None:
        self.problem, self.data, self.source, self.options = problem, data, source, options
        once = data is None and isinstance(source, Iterator)
        usual = 500 if isinstance(options.optimizer, LBFGS) else 1 if once else 10
        self.epochs = usual if options.epochs is None else whole_number("epochs", options.epochs, 0)
        if once and self.epochs > 1:
            raise ValueError(
                "an iterator or generator gives its batches once: "
                "for several epochs pass something that can be looped over again, such as a list"
            )
        whole_number("batch_size", options.batch_size)
        if options.patience is not None:
            whole_number("patience", options.patience)
            if options.validation is None:
                raise ValueError("patience needs validation=: a fraction of the rows, or (x, y)")
        if options.callback is not None and not callable(options.callback):
            raise TypeError("callback must be a function that takes the History")
        self.fraction, self.held_out = self._read_validation()
        if data and problem.supervised and data.columns[2:] and not data.columns[2].values.any():
            raise ValueError("every row has weight 0")
        self.state, self.bar = RunState(), ProgressBar(options.progress, self.epochs)
        self.lap = time.monotonic()

    def _read_validation(self) -> tuple[float | None, Dataset | None]:
        validation = self.options.validation
        if validation is None:
            return None, None
        if not isinstance(validation, Real):
            try:
                return None, self.problem.dataset_of_item(validation, "validation")
            except ValueError as error:
                raise ValueError(f"in the validation set: {error}") from None
        if not 0 < float(validation) < 1:
            raise ValueError(f"a validation fraction must lie between 0 and 1, not {validation}")
        if self.data is None:
            raise ValueError("an iterable cannot be split: pass validation=(x, y)")
        return float(validation), None

    def _split(self) -> None:
        if self.fraction is not None and self.data is not None:
            self.data, self.held_out = split(self.problem, self.data, self.fraction)
        self.judge = self.held_out and self.problem.task(self.held_out, training=False)

    def minimize(self, optimizer: LBFGS) -> None:
        if self.data is None or self.options.checkpoint is not None:
            raise ValueError("LBFGS takes arrays, not an iterable, and keeps no checkpoint")
        self._split()
        whole = FullBatch(self.problem, self.data)
        if self.epochs:
            whole.minimize(optimizer, self.epochs, lambda loss: self._end_epoch(loss, whole.place))

    def descend(
        self, optimizer: Optimizer, contents: Callable[[], Contents], seed: int | None
    ) -> None:
        problem, options, checkpoint = self.problem, self.options, None
        if options.checkpoint is not None:
            identity = self._identity(optimizer, contents(), seed)
            checkpoint = Checkpoint(options.checkpoint, problem.model, contents, identity)
            self.state = checkpoint.resume()
        self._split()  # after resuming, which may have brought another seed
        epochs: ArrayEpochs | IterableEpochs
        if self.data is None:
            epochs, self.state.position = (
                IterableEpochs(problem, self.source, optimizer),
                Position(),
            )
        else:
            epochs = ArrayEpochs(problem, self.data, optimizer, options.batch_size, options.shuffle)
        state = self.state
        while len(state.history.loss) < self.epochs and not state.stopped:
            for _ in epochs.run(state.position):
                self.bar.update(
                    state.history, state.position.batches / (epochs.batches or math.inf)
                )
                if checkpoint:
                    checkpoint.save_if_due(state)
            done, state.position = state.position, Position()
            problem.model.clock.epoch += 1
            state.stopped = self._end_epoch(done.loss / (done.weight or 1), epochs.place)
        if checkpoint:
            checkpoint.save(state)

    def _identity(
        self, optimizer: Optimizer, contents: Contents, seed: int | None
    ) -> dict[str, Any]:
        options, data = self.options, self.data
        loss = self.problem.supervised and self.problem.supervised.name
        return {
            "network": contents.header["model"],
            "seed": seed,
            "optimizer": describe_optimizer(optimizer),
            "data set": data and data.fingerprint(),
            "validation set": self.fraction or (self.held_out and self.held_out.fingerprint()),
            "choice of weights to train": list(self.problem.learned),
            "batch_size, shuffle or patience": repr(
                (options.batch_size, options.shuffle, options.patience)
            ),
            "loss, layer code or release of mlpcore": digest(self.problem.task(data).graph)
            if data
            else loss,
        }

    def _end_epoch(self, loss: float, place: Place) -> bool:
        """Record an epoch, and say whether to stop."""
        history, options = self.state.history, self.options
        history.loss.append(loss)
        history.device, out_of_patience = place.name, False
        if self.held_out and self.judge:
            epoch, losses = len(history.validation_loss), history.validation_loss
            losses.append(self.problem.mean_loss(self.judge, self.held_out, place))
            if losses[-1] < (
                math.inf if history.best_epoch is None else losses[history.best_epoch]
            ):
                history.best_epoch = epoch
                if options.patience is not None:
                    self.state.best = Snapshot.of(self.problem.model)
            out_of_patience = epoch - (history.best_epoch or 0) >= (options.patience or math.inf)
        history.seconds += (now := time.monotonic()) - self.lap
        self.lap = now
        self.bar.update(history)
        asked = options.callback(history) if options.callback else None
        return out_of_patience or (getattr(asked, "dtype", type(asked)) == bool and bool(asked))  # noqa: E721
