"""What both estimators do: read a table, train the recipe or a plain network, and run it."""

from __future__ import annotations

import math
import time
import warnings
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

import mlpcore
from mlpcore.backends.cpu.host import thread_count
from mlpcore.container import PathLike
from mlpcore.estimators import plain, recipe
from mlpcore.estimators.examples import Examples, validation_rows
from mlpcore.estimators.features import Treatment
from mlpcore.estimators.fitted import Fitted
from mlpcore.estimators.plain_attributes import PlainAttributes
from mlpcore.estimators.preparation import Preparation
from mlpcore.estimators.solver import Solver
from mlpcore.estimators.tables import Table, read_table
from mlpcore.estimators.targets import read_targets, read_weights
from mlpcore.estimators.tasks import Matrix, Task
from mlpcore.names import positive_number, whole_number

# A stream is likely to be longer than its first piece.
_LEAST_ROWS_OF_A_STREAM = 10_000


@dataclass
class Given:
    """The rows of one call of `fit` or `partial_fit`."""

    table: Table
    y: Matrix
    weights: Matrix | None
    incremental: bool = False
    classes: Any = None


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

    def _learn_task(self, given: Given, settings: plain.Settings | None) -> Task:
        raise NotImplementedError

    def _weights(self, task: Task, encoded: Matrix, given: Given) -> Matrix | None:
        return given.weights

    def _is_complete(self, given: Given) -> bool:
        """Whether these are all the rows that the model will ever learn from."""
        return not (given.incremental or self.warm_start)

    def _plain_settings(self) -> plain.Settings | None:
        values = {each.name: getattr(self, each.name) for each in fields(plain.Settings)}
        named = {name: value for name, value in values.items() if not _is_auto(value)}
        return plain.Settings(**named) if named else None

    def _design(self, settings: plain.Settings | None) -> dict[str, Any]:
        """The parameters that further training cannot change."""
        if settings is None:
            count = self.n_members
            count = count if _is_auto(count) else whole_number("n_members", count, 1, 1024)
            return {"n_members": count}
        return {name: getattr(settings, name) for name in ("hidden_layer_sizes", "activation")}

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
        validation = X_val, y_val, sample_weight_val
        if X_val is not None and y_val is not None:
            return self._train((X, y, sample_weight), validation)
        if any(part is not None for part in validation):
            raise ValueError("X_val and y_val go together, and sample_weight_val needs both")
        return self._train((X, y, sample_weight))

    def _train(
        self, data: Any, validation: Any = None, incremental: bool = False, classes: Any = None
    ) -> Self:
        seconds = math.inf if self.max_time is None else positive_number("max_time", self.max_time)
        deadline, threads = time.monotonic() + seconds, self._threads()
        settings = self._plain_settings()
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))

        fitted = self._to_continue(settings) if incremental or self.warm_start else None
        given = Given(*self._read(fitted, *data), incremental, classes)
        fitted = fitted or self._start(given, settings, rng)
        examples = Examples(given.table, fitted.preparation, *self._encoded(fitted, given))
        held_out = None
        if validation is not None:
            own = Given(*self._read(fitted, *validation))
            held_out = validation_rows(own.table, fitted.preparation, *self._encoded(fitted, own))

        progress = None if self.verbose is None else bool(self.verbose)
        budget = recipe.Budget(threads, max(1e-3, deadline - time.monotonic()), progress)
        if settings is None:
            fitted.epochs = recipe.run(
                fitted.model, examples, fitted.task, held_out, budget, incremental
            )
        else:
            solver = Solver(fitted.model, settings, fitted.task, fitted.plain_record, budget)
            fitted.epochs = solver.run(examples, held_out, rng, incremental)
        self._fitted = fitted
        return self

    def _to_continue(self, settings: plain.Settings | None) -> Fitted | None:
        if not self.__sklearn_is_fitted__():
            return None
        if (design := self._design(settings)) != self._fitted.design:
            raise ValueError(
                f"training cannot go on with {design}, since it began with {self._fitted.design}: "
                "call fit with warm_start=False to begin again"
            )
        return self._fitted

    def _read(
        self, fitted: Fitted | None, x: Any, y: Any, weights: Any
    ) -> tuple[Table, Matrix, Matrix | None]:
        owner = type(self).__name__
        table = read_table(x) if fitted is None else fitted.preparation.read(x, owner)
        return table, read_targets(y, table.rows, owner), read_weights(weights, table.rows)

    def _start(
        self, given: Given, settings: plain.Settings | None, rng: np.random.Generator
    ) -> Fitted:
        table, is_plain, design = given.table, settings is not None, self._design(settings)
        task = self._learn_task(given, settings)
        knots = 0 if is_plain else recipe.knots_for(table.rows, table.width)
        treatment = Treatment(scaled=not is_plain, knots=knots, complete=self._is_complete(given))
        preparation = Preparation.learn(table, treatment)
        if settings is not None:
            if not _is_auto(self.n_members):
                warnings.warn(
                    "n_members is ignored: naming one of scikit-learn's parameters asks for a "
                    "single plain network",
                    stacklevel=4,
                )
            seed, rate = int(rng.integers(2**62)), settings.learning_rate_init
            network = plain.build(settings, preparation, task, seed, self.device)
            return Fitted(preparation, task, network, design, plain.Record(rate, rate))
        rows = max(table.rows, _LEAST_ROWS_OF_A_STREAM) if given.incremental else table.rows
        count = recipe.members_for(rows) if _is_auto(self.n_members) else design["n_members"]
        seeds = rng.integers(2**62, size=count).tolist()
        ensemble = recipe.build(preparation, task, rows, seeds, self.device)
        return Fitted(preparation, task, ensemble, design)

    def _encoded(self, fitted: Fitted, given: Given) -> tuple[Matrix, Matrix | None]:
        """The targets as the networks learn them, and the weight of each row."""
        encoded = fitted.task.encode(given.y)
        weights = self._weights(fitted.task, encoded, given)
        if weights is not None:
            encoded[weights == 0] = 0  # they may lie far outside float32
            if fitted.record is None:  # in a plain network their size counts against `alpha`
                weights = weights / weights.max()
        return encoded.astype(np.float32, copy=False), weights

    def _threads(self) -> int:
        if self.n_jobs is None:
            return thread_count()
        if (jobs := whole_number("n_jobs", self.n_jobs, -1024)) == 0:
            raise ValueError("n_jobs must be a number of cores, or -1 for all, not 0")
        return jobs if jobs > 0 else max(1, thread_count() + 1 + jobs)

    @property
    def _state(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")
        return self._fitted

    def _outputs(self, x: Any) -> Matrix:
        fitted = self._state
        return fitted.outputs(fitted.preparation.read(x, type(self).__name__))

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
        return self._state.epochs

    def save(self, path: PathLike, training_state: bool = True) -> None:
        """Write one file, with the column preparation, that `mlpcore.load` reads."""
        from mlpcore.estimators.files import save

        save(self, path, training_state)

    def to_onnx(self, path: PathLike) -> None:
        """Write an ONNX file that takes the raw columns and gives the predictions, atomically."""
        from mlpcore.export import estimators

        estimators.write(self._state, path, type(self).__name__)

    def onnx_inputs(self, X: Any) -> dict[str, Matrix]:
        """A table as the named arrays that the file of `to_onnx` takes."""
        from mlpcore.export import columns

        preparation = self._state.preparation
        return columns.arrays(preparation, preparation.read(X, type(self).__name__))

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        return tags


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
