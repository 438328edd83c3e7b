"""The loop of `fit`: epochs, validation, early stopping and callbacks."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from mlpcore.backends.dispatch import Place
from mlpcore.container import Contents
from mlpcore.optimizers import LBFGS, Optimizer
from mlpcore.training import agreement
from mlpcore.training.checkpoint import Checkpoint, RunState
from mlpcore.training.data import Dataset
from mlpcore.training.epochs import ArrayEpochs, IterableEpochs, Position
from mlpcore.training.evaluation import Evaluation
from mlpcore.training.history import History
from mlpcore.training.identity import Identity
from mlpcore.training.lbfgs import FullBatch
from mlpcore.training.options import Options
from mlpcore.training.problem import Problem
from mlpcore.training.progress import ProgressBar
from mlpcore.training.recording import LOSS
from mlpcore.training.runs import Running
from mlpcore.training.snapshot import Snapshot
from mlpcore.training.splitting import split
from mlpcore.training.trainer import DivergenceError


class Fit:
    """One call of `fit`. Making it checks the input, and changes nothing."""

    def __init__(
        self, problem: Problem, x: Any, y: Any, sample_weight: Any, options: Options
    ) -> None:
        self.problem, self.source, self.options = problem, x, options
        self.ranks = problem.ranks
        self.data: Dataset | None = None
        """None for an iterable of batches."""
        self.held_out: Dataset | None = None
        is_array = hasattr(x, "shape") or isinstance(x, Mapping)
        if y is None and isinstance(x, Iterable) and not is_array:
            self._check_for_iterable(sample_weight)
        else:
            sources = x, y, sample_weight
            whole = problem.company.once(lambda: problem.checked(*sources), *sources)
            self.data = problem.narrowed(whole, options.rows)
        if options.validation is not None and options.fraction is None:
            self.held_out = self._read_validation(problem)
        self.epochs = options.epoch_count(self.data is None and isinstance(x, Iterator))
        progress = False if self.ranks.rank else options.progress
        self.state, self.bar = RunState(), ProgressBar(progress, self.epochs)
        self._validation: Evaluation | None = None
        self._lap = time.monotonic()
        self._as_read: object = None
        if self.ranks.size > 1:
            agreement.require_same_call(problem, options, self.epochs, self.data, self.held_out)
            self._join(lambda each: each.dataset(x, y, sample_weight, options.rows))
        if self.data is not None:
            self._require_weight(self.data, "row")

    def _join(self, read: Callable[[Problem], Dataset]) -> None:
        """Make this rank's rows a shard of all. `read` gives them under other class weights."""
        assert self.data is not None
        self.data = agreement.pooled(self.problem, self.data, read)
        if self.held_out is not None:
            self.held_out = agreement.pooled(self.problem, self.held_out, self._read_validation)

    def _read_validation(self, problem: Problem) -> Dataset:
        return problem.dataset_of_item(self.options.validation, "the validation set")

    def _check_for_iterable(self, sample_weight: Any) -> None:
        if sample_weight is not None:
            raise TypeError(
                "with an iterable, sample weights go in each batch: (x, y, sample_weight)"
            )
        if self.options.rows is not None:
            raise TypeError("an iterable has no rows to choose from: leave out rows=")
        if self.options.fraction is not None:
            raise ValueError("an iterable cannot be split: pass validation=(x, y)")
        if isinstance(self.problem.class_weight, str):
            raise ValueError(
                "an iterable's classes cannot be counted: give class_weight a number for each"
            )

    def _require_weight(self, data: Dataset, what: str) -> None:
        if self.problem.largest_weight(data, what) == 0:
            raise ValueError(f"every {what} has weight 0")

    def run(self, contents: Callable[[], Contents], chosen_seed: int | None) -> Running[History]:
        """A checkpoint holds the model's `contents`, and belongs to the seed that was chosen."""
        model, optimizer = self.problem.model, self.options.optimizer
        try:
            if isinstance(optimizer, LBFGS):
                self._minimize(optimizer)
            else:
                checkpoint = self._resumed(contents, chosen_seed)
                self._follow_first_rank()
                yield from self._descend(optimizer, checkpoint)
        except DivergenceError as error:
            raise self._diverged(error.step) from None
        finally:
            self.bar.close()
            for store in model.stores.values():
                if store.home.place.key != model.placement.home.key:
                    store.move(model.placement.home)
        if self.state.best is not None:
            self.state.best.restore(model)
        return self.state.history

    def _diverged(self, step: int) -> DivergenceError:
        """The best weights would be lost with this run, so the model takes them first."""
        history, best = self.state.history, self.state.best
        if best is not None:
            best.restore(self.problem.model)
        return DivergenceError(step, len(history.loss) + 1, went_back=best is not None)

    def _resumed(self, contents: Callable[[], Contents], seed: int | None) -> Checkpoint | None:
        if self.options.checkpoint is None:
            return None
        identity = Identity(self.problem, self.options, self.data, self.held_out, contents(), seed)
        if self.ranks.rank:
            return None
        checkpoint = Checkpoint(self.options.checkpoint, self.problem.model, contents, identity)
        self.state = checkpoint.resume()
        return checkpoint

    def _follow_first_rank(self) -> None:
        """Take its weights, optimizer state and seed, and where its checkpoint stood."""
        model, rank = self.problem.model, self.ranks.rank
        if self.ranks.size > 1:
            first = self.ranks.gather(None if rank else (Snapshot.of(model), self.state))[0]
            if rank and first:
                snapshot, self.state = first
                snapshot.restore(model)

    def _split(self) -> None:
        """Called after resuming, which may have brought another seed."""
        if self.options.fraction is not None and self.data is not None:
            halves = split(self.problem, self.data, self.options.fraction)
            self.data, self.held_out = (agreement.as_shard(self.problem, h) for h in halves)
            self._require_weight(self.data, "training row")
        if self.held_out is not None:
            self._require_weight(self.held_out, "validation row")
            self._validation_task = self.problem.task(self.held_out, training=False)

    def _minimize(self, optimizer: LBFGS) -> None:
        if self.data is None or self.options.checkpoint is not None:
            raise ValueError("LBFGS takes arrays, not an iterable, and keeps no checkpoint")
        self._split()
        whole = FullBatch(self.problem, self.data)
        if self.epochs:
            whole.minimize(
                optimizer,
                self.epochs,
                lambda loss: self._end_epoch(loss, whole.place) or self._must_stop(),
            )

    def _descend(self, optimizer: Optimizer, checkpoint: Checkpoint | None) -> Running[None]:
        self._split()
        epochs = self._epochs(optimizer)
        if checkpoint is None:
            yield from self._run_epochs(epochs, None)
        else:
            with checkpoint.keeping(self.state):
                yield from self._run_epochs(epochs, checkpoint)

    def _run_epochs(
        self, epochs: ArrayEpochs | IterableEpochs, checkpoint: Checkpoint | None
    ) -> Running[None]:
        state, stopped = self.state, self._is_out_of_patience()

        def pause() -> bool:
            nonlocal stopped
            share = state.position.batches / epochs.batches if epochs.batches else 0
            self.bar.update(state.history, share)
            if checkpoint:
                checkpoint.save_if_due(state)
            stopped = self._must_stop()
            return stopped and share != 1

        while len(state.history.loss) < self.epochs and not stopped:
            if (yield from epochs.run(state.position, pause)):
                done, state.position = state.position, Position()
                self.problem.model.clock.epoch += 1
                stopped |= self._end_epoch(done.loss / (done.weight or 1), epochs.place)
                if self.ranks.size > 1 and isinstance(epochs, ArrayEpochs):
                    agreement.require_same_weights(self.problem, epochs.task)

    def _epochs(self, optimizer: Optimizer) -> ArrayEpochs | IterableEpochs:
        options = self.options
        if self.data is None:
            self.state.position = Position()  # an iterable cannot be wound forward
            return IterableEpochs(self.problem, self.source, optimizer)
        problem = self.problem
        epochs = ArrayEpochs(problem, self.data, optimizer, options.batch_size, options.shuffle)
        if self.ranks.size > 1:
            agreement.require_same_work(problem, epochs.task, epochs.place)
        return epochs

    def _end_epoch(self, loss: float, place: Place) -> bool:
        """Record an epoch, and say whether to stop."""
        history = self.state.history
        history.loss.append(loss)
        history.device = place.name
        if self.held_out is not None:
            self._validate(self.held_out, place)
        now = time.monotonic()
        history.seconds += now - self._lap
        self._lap = now
        self.bar.update(history)
        return any(self.ranks.gather(self._callback_stops(history))) or self._is_out_of_patience()

    def _callback_stops(self, history: History) -> bool:
        if self.options.callback is None:
            return False
        self._as_read = self._as_read or self._read_once()
        stops = _is_true(self.options.callback(history))
        if not stops and self._read_once() != self._as_read:
            raise ValueError(
                "the objective changed during fit, which reads its numbers and arrays once: "
                "to vary them, call step, or give fit an iterable of batches"
            )
        return stops

    def _read_once(self) -> object:
        """What a fit on arrays takes from the user's function and numbers at its start."""
        if self.data is None or self.problem.fixed_loss is not None:
            return None
        names = self.source if isinstance(self.source, Mapping) else ()
        numbers = {name: self.source[name] for name in names if np.isscalar(self.source[name])}
        return self.problem.task(self.data).graph, numbers

    def _validate(self, held_out: Dataset, place: Place) -> None:
        history = self.state.history
        if self._validation is None:
            self._validation = Evaluation(self.problem, self._validation_task, held_out, place)
        loss = self._validation()[LOSS].item()
        losses, best = history.validation_loss, history.best_epoch
        if loss < (math.inf if best is None else losses[best]):
            history.best_epoch = len(losses)
            if self.options.patience is not None:
                self.state.best = Snapshot.of(self.problem.model)
        losses.append(loss)

    def _must_stop(self) -> bool:
        stop = self.options.stop
        return any(self.ranks.gather(stop is not None and bool(stop())))

    def _is_out_of_patience(self) -> bool:
        history, patience = self.state.history, self.options.patience
        since_best = len(history.validation_loss) - 1 - (history.best_epoch or 0)
        return patience is not None and since_best >= patience


def _is_true(answer: object) -> bool:
    """Only a truth value stops a run: a callback may happen to return a count or a figure."""
    is_truth_value = isinstance(answer, bool) or str(getattr(answer, "dtype", "")).endswith("bool")
    return is_truth_value and bool(answer)
