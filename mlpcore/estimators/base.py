"""What both estimators do: read a table, train the recipe or a plain network, and run it."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

import mlpcore
from mlpcore.backends.cpu.host import thread_count
from mlpcore.backends.cpu.sharing import threads_limited
from mlpcore.container import PathLike
from mlpcore.estimators import plain, recipe
from mlpcore.estimators.examples import Examples, Rows
from mlpcore.estimators.plain_attributes import PlainAttributes
from mlpcore.estimators.preparation import Preparation
from mlpcore.estimators.tables import Table, read_table
from mlpcore.estimators.tasks import Matrix, Task, read_targets
from mlpcore.inputs import host_array
from mlpcore.names import positive_number, whole_number

_PIECE_VALUES = 1 << 21


@dataclass
class Fitted:
    preparation: Preparation
    task: Task
    model: Any
    """An ensemble from the recipe, or one plain network."""
    record: plain.Record | None
    """For a plain network only."""


@dataclass(eq=False, repr=False)
class Estimator(PlainAttributes, BaseEstimator):  # type: ignore[misc]
    hidden_layer_sizes: Any = "auto"
    activation: str = "auto"
    solver: str = "auto"
    alpha: float | str = "auto"
    batch_size: int | str = "auto"
    learning_rate: str = "auto"
    learning_rate_init: float | str = "auto"
    power_t: float | str = "auto"
    max_iter: int | str = "auto"
    shuffle: bool | str = "auto"
    random_state: Any = None
    tol: float | str = "auto"
    verbose: bool | None = None
    warm_start: bool = False
    momentum: float | str = "auto"
    nesterovs_momentum: bool | str = "auto"
    early_stopping: bool | str = "auto"
    validation_fraction: float | str = "auto"
    beta_1: float | str = "auto"
    beta_2: float | str = "auto"
    epsilon: float | str = "auto"
    n_iter_no_change: int | str = "auto"
    max_fun: int | str = "auto"
    n_members: int | str = "auto"
    device: str = "auto"
    n_jobs: int | None = None
    max_time: float | None = None

    def _learn_task(self, y: Matrix, is_plain: bool, classes: Any) -> Task:
        raise NotImplementedError

    def _class_weights(self, y: Matrix) -> Matrix | None:
        return None

    def _plain_settings(self) -> plain.Settings | None:
        given = {each.name: getattr(self, each.name) for each in fields(plain.Settings)}
        named = {name: v for name, v in given.items() if not (isinstance(v, str) and v == "auto")}
        return plain.Settings(**named) if named else None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Learn from a table. With `X_val` and `y_val`, those rows decide the best epoch."""
        validation = None if X_val is None and y_val is None else (X_val, y_val, sample_weight_val)
        return self._train(X, y, sample_weight, validation, incremental=False)

    def _train(
        self, x: Any, y: Any, weights: Any, validation: Any, incremental: bool, classes: Any = None
    ) -> Self:
        began, settings, name = time.monotonic(), self._plain_settings(), type(self).__name__
        seconds = math.inf if self.max_time is None else positive_number("max_time", self.max_time)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        fitted = getattr(self, "_fitted", None) if incremental or self.warm_start else None
        if fitted is not None and (settings is None) != (fitted.record is None):
            raise ValueError("training cannot go on from the recipe to a plain network, or back")
        table = read_table(x) if fitted is None else fitted.preparation.read(x, name)
        y = read_targets(y, table.rows, name)
        weights = self._weights(weights, y)
        fitted = fitted or self._start(table, y, settings, classes, rng, incremental)
        examples = Examples(table, fitted.preparation, fitted.task.encode(y), weights, "float32")
        held_out = validation and self._validation(fitted, *validation)
        threads, seconds = self._threads(), max(1e-3, seconds - (time.monotonic() - began))
        if settings is not None and fitted.record is not None:
            solver = plain.Solver(
                fitted.model, settings, fitted.task, fitted.record, bool(self.verbose)
            )
            with threads_limited(threads):
                solver.run(
                    examples,
                    held_out,
                    rng,
                    seconds,
                    None if self.verbose is None else False,
                    incremental,
                )
        else:
            budget = recipe.Budget(
                threads, seconds, None if self.verbose is None else bool(self.verbose)
            )
            if incremental:
                histories = recipe.train_once(fitted.model, examples, fitted.task, budget)
            else:
                histories = recipe.train(fitted.model, examples, fitted.task, held_out, budget, rng)
            self._epochs = max(len(history.loss) for history in histories)
        self._fitted = fitted
        return self

    def _start(
        self,
        table: Table,
        y: Matrix,
        settings: plain.Settings | None,
        classes: Any,
        rng: np.random.Generator,
        incremental: bool,
    ) -> Fitted:
        is_plain = settings is not None
        task = self._learn_task(y, is_plain, classes)
        knots = 0 if is_plain else recipe.knots_for(table.width)
        preparation = Preparation.learn(table, scaled=not is_plain, knots=knots)
        if settings is not None:
            network = plain.build(
                settings, preparation, task, int(rng.integers(2**62)), self.device
            )
            return Fitted(preparation, task, network, plain.Record(settings.learning_rate_init))
        # A stream is likely to be longer than its first piece.
        rows = max(table.rows, 10_000) if incremental else table.rows
        count = recipe.members_for(rows) if self.n_members == "auto" else self.n_members
        seeds = rng.integers(2**62, size=whole_number("n_members", count, 1, 1024)).tolist()
        ensemble = recipe.build(preparation, task, rows, seeds, self.device)
        return Fitted(preparation, task, ensemble, None)

    def _weights(self, sample_weight: Any, y: Matrix) -> Matrix | None:
        weights = self._class_weights(y)
        if sample_weight is not None:
            given = host_array(sample_weight, "sample_weight").astype(float)
            if given.shape not in ((), (len(y),)) or not np.all((given >= 0) & (given < math.inf)):
                raise ValueError(f"sample_weight must be {len(y)} finite numbers, none negative")
            weights = given * (np.ones(len(y)) if weights is None else weights)
        if weights is not None and not weights.any():
            raise ValueError("every row's weight is zero: at least one must be non-zero")
        return weights

    def _validation(self, fitted: Fitted, x: Any, y: Any, weights: Any) -> Rows:
        if x is None or y is None:
            raise ValueError("X_val and y_val go together")
        table = fitted.preparation.read(x, type(self).__name__)
        y = read_targets(y, table.rows, type(self).__name__)
        matrix = fitted.preparation.transform(table, "float32")
        return Rows(matrix, fitted.task.encode(y), self._weights(weights, y))

    def _threads(self) -> int:
        available = thread_count()
        if self.n_jobs is None:
            return available
        jobs = whole_number("n_jobs", self.n_jobs, -1024)
        return whole_number("n_jobs", jobs) if jobs >= 0 else max(1, available + 1 + jobs)

    @property
    def _state(self) -> Fitted:
        if "_fitted" not in self.__dict__:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")
        return self._fitted

    def _outputs(self, x: Any) -> Matrix:
        fitted = self._state
        preparation = fitted.preparation
        table = preparation.read(x, type(self).__name__)
        size = max(1, _PIECE_VALUES // preparation.width)
        if table.rows <= size or table.matrix is None:
            return np.asarray(fitted.model(preparation.transform(table, "float32")))
        pieces = (slice(start, start + size) for start in range(0, table.rows, size))
        return np.concatenate(
            [fitted.model(preparation.transform(table, "float32", p)) for p in pieces]
        )

    @property
    def n_features_in_(self) -> int:
        return len(self._state.preparation.kinds)

    @property
    def feature_names_in_(self) -> Matrix:
        if (names := self._state.preparation.names) is None:
            raise AttributeError("the table that was fitted had no column names")
        return np.array(names, object)

    @property
    def model_(self) -> mlpcore.Ensemble | mlpcore.Sequential:
        """What was trained. It takes prepared columns, not the table."""
        return self._state.model  # type: ignore[no-any-return]

    @property
    def n_iter_(self) -> int:
        record = self._state.record
        return self._epochs if record is None else record.iterations

    def save(self, path: PathLike, training_state: bool = True) -> None:
        """Write one file, with the column preparation, that `mlpcore.load` reads."""
        from mlpcore.estimators.files import save

        save(self, path, training_state)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        return tags
