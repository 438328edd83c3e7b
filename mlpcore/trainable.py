"""What networks and groups share: weights, training, devices and saving."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mlpcore import container
from mlpcore.backends.dispatch import CPU
from mlpcore.blending import blend
from mlpcore.container import Contents, PathLike
from mlpcore.formulas.losses import Loss
from mlpcore.inputs import converted, host_array
from mlpcore.layers import BATCHES_SEEN
from mlpcore.optimizers import LBFGS, Optimizer, checked_optimizer
from mlpcore.training import recording
from mlpcore.training.company import Company
from mlpcore.training.evaluation import gradients_by_key
from mlpcore.training.fitting import Fit
from mlpcore.training.history import History
from mlpcore.training.identity import GIVEN_WEIGHTS
from mlpcore.training.model import Model, Prefixes
from mlpcore.training.options import Options
from mlpcore.training.problem import Problem
from mlpcore.training.ranks import ALONE, Ranks, ranks_of
from mlpcore.training.recording import Objective
from mlpcore.training.runs import Running, alone
from mlpcore.training.snapshot import Snapshot
from mlpcore.training.stepping import Stepper


class Trainable:
    _model: Model
    _chosen_seed: int | None = GIVEN_WEIGHTS
    """The seed that the user chose, or None if the first weights were drawn without one."""

    def _objective(self, loss: str | Loss, x: Any) -> Objective:
        """The objective that `loss=` stands for."""
        raise NotImplementedError

    def _describe(self, contents: Contents, prefix: str = "") -> dict[str, Any]:
        """How to build this again, as JSON. Any arrays which that needs go into `contents`."""
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._model.dtype)

    @property
    def device(self) -> str:
        """Where the weights are: "cpu" or "cuda:N"."""
        return self._model.placement.home.name

    def to(self, device: str) -> Self:
        """Move to a device, in place."""
        self._model.placement = placement = self._model.placement.to(device)
        for store in self._model.stores.values():
            store.move(placement.home)
        return self

    def copy(self) -> Self:
        """A duplicate with weights and training state of its own."""
        return copy.deepcopy(self)

    def blend(self, other: Self, tau: float) -> None:
        """Move each weight the share `tau` of the way to the same weight of `other`."""
        if not isinstance(other, Trainable):
            raise TypeError(f"blend takes a network or a group, not {type(other).__name__}")
        blend(self._model, other._model, tau)

    def state_dict(self) -> dict[str, Any]:
        """Read-only copies of the weights, keyed and shaped as in `torch.nn.Sequential`.

        Inside an objective they are recorded, so that a penalty on them has gradients.
        """
        if recording.active():
            stores = self._model.stores.items()
            return {p + key: recording.weight(s, key) for p, s in stores for key in s.shapes}
        weights = Snapshot.of(self._model, training_state=False).arrays
        for array in weights.values():
            array.flags.writeable = False
        return weights

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Take these weights, or on any error none. With `strict`, the keys must match exactly."""
        if not isinstance(state, Mapping):
            raise TypeError(f"load_state_dict takes a dict of arrays, not {type(state).__name__}")
        stores = self._model.stores
        owners = {p + key: (p, key) for p, store in stores.items() for key in store.shapes}
        # Older PyTorch files lack this counter.
        missing = [k for k in owners if k not in state and not k.endswith(BATCHES_SEEN)]
        extra = [k for k in state if k not in owners]
        problems = [f"{key!r} is missing" for key in missing] if strict else []
        problems += [
            f"{key!r} is not a weight here" for key in extra if strict or len(extra) == len(state)
        ]
        shares: dict[str, dict[str, Any]] = {prefix: {} for prefix in stores}
        for name in (name for name in owners if name in state):
            prefix, key = owners[name]
            value, shape = state[name], stores[prefix].shapes[key]
            array = host_array(value.detach() if hasattr(value, "detach") else value, repr(name))
            if array.shape != shape:
                hint = ", its transpose: weights are (n_out, n_in)" * (array.shape[::-1] == shape)
                problems.append(f"{name!r} has shape {array.shape}, not {shape}{hint}")
            shares[prefix][key] = converted(array, CPU, stores[prefix].dtypes[key], repr(name))
        if problems:
            more = f"; and {len(problems) - 20} more" * (len(problems) > 20)
            raise ValueError(f"cannot load the weights: {'; '.join(problems[:20])}{more}")
        for prefix, values in shares.items():
            store = stores[prefix]
            store.replace(values, [name for key in values for name in store.averaging_of(key)])
        if self._chosen_seed is None and not missing:
            self._chosen_seed = GIVEN_WEIGHTS

    def save(self, path: PathLike, training_state: bool = True) -> None:
        """Write a safetensors file, atomically. With its training state, it trains on exactly."""
        container.write(path, self._contents(training_state))

    def _contents(self, training_state: bool = True) -> Contents:
        snapshot = Snapshot.of(self._model, training_state)
        contents = Contents({"training": snapshot.counters()}, snapshot.arrays)
        contents.header["model"] = self._describe(contents)
        contents.header["precision"] = self._model.placement.precision
        return contents

    def _problem(
        self,
        x: Any,
        loss: str | Loss | None,
        objective: Objective | None,
        train: Prefixes,
        class_weight: Any = None,
        ranks: Ranks = ALONE,
        company: Company | None = None,
    ) -> Problem:
        if objective is None:
            objective = self._objective("mse" if loss is None else loss, x)
        elif loss is not None or not callable(objective):
            raise TypeError("objective= takes a function f(xp, model, data), in place of loss=")
        return Problem(self._model, self, objective, train, class_weight, ranks, company)

    def fit(
        self,
        x: Any,
        y: Any = None,
        loss: str | Loss | None = None,
        optimizer: Optimizer | LBFGS | None = None,
        epochs: int | None = None,
        batch_size: int = 128,
        *,
        objective: Objective | None = None,
        shuffle: bool = True,
        sample_weight: Any = None,
        class_weight: Any = None,
        rows: Any = None,
        validation: Any = None,
        patience: int | None = None,
        train: Prefixes = None,
        callback: Callable[[History], object] | None = None,
        stop: Callable[[], bool] | None = None,
        checkpoint: PathLike | None = None,
        progress: bool | None = None,
        comm: Any = None,
    ) -> History:
        """Train in place, going on from any earlier training. The manual explains each option."""
        arguments = dict(locals())
        del arguments["self"], arguments["comm"]
        ranks = ranks_of(comm)
        with ranks.working():
            return alone(self._fitting(ranks, Company(), **arguments), ranks.in_step)

    def _fitting(
        self,
        ranks: Ranks,
        company: Company,
        *,
        x: Any,
        y: Any,
        loss: str | Loss | None,
        optimizer: Optimizer | LBFGS | None,
        objective: Objective | None,
        sample_weight: Any,
        class_weight: Any,
        train: Prefixes,
        **others: Any,
    ) -> Running[History]:
        """It takes every argument of `fit`."""
        options = Options(optimizer=checked_optimizer(optimizer), **others)
        problem = self._problem(x, loss, objective, train, class_weight, ranks, company)
        with self._model.lock:
            fit = Fit(problem, x, y, sample_weight, options)
            return (yield from fit.run(self._contents, self._chosen_seed))

    def step(
        self,
        x: Any,
        y: Any = None,
        loss: str | Loss | None = None,
        optimizer: Optimizer | None = None,
        *,
        objective: Objective | None = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        train: Prefixes = None,
    ) -> Any:
        """One update on one batch. Gives the loss before it, or the objective's dict of values."""
        chosen = checked_optimizer(optimizer)
        if isinstance(chosen, LBFGS):
            raise TypeError("LBFGS needs many evaluations for each update: use it with fit")
        train = train if train is None or isinstance(train, str | int) else tuple(train)
        # Functions share a stepper, which tells them apart by what they record.
        key = "stepper", loss if isinstance(loss, str | None) else ..., objective is None, train
        with self._model.lock:
            stepper = self._model.remembered(
                key, lambda: Stepper(self._problem(x, loss, objective, train))
            )
            if callable(objective) and loss is None:
                stepper.problem.objective = objective
            elif objective is not None or not isinstance(loss, str | None):
                stepper.problem = self._problem(x, loss, objective, train)
            stepper.problem.class_weight = class_weight
            return alone(stepper.step(stepper.problem.dataset(x, y, sample_weight), chosen))

    def gradients(
        self,
        x: Any,
        y: Any = None,
        loss: str | Loss | None = None,
        *,
        objective: Objective | None = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        train: Prefixes = None,
    ) -> dict[str, NDArray[Any]]:
        """The gradients of the mean loss as the next step would see them. Changes nothing."""
        problem = self._problem(x, loss, objective, train, class_weight)
        return gradients_by_key(problem, problem.dataset(x, y, sample_weight))
