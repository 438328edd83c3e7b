"""The fitted attributes of `sklearn.neural_network`, which a plain network has."""

import math

import numpy as np

from mlpcore.estimators.fitted import Fitted
from mlpcore.estimators.plain import Record
from mlpcore.estimators.tasks import Classification, Matrix


class PlainAttributes:
    @property
    def _state(self) -> Fitted:
        raise NotImplementedError

    @property
    def _record(self) -> Record:
        return self._state.plain_record

    def _weights_named(self, name: str) -> dict[str, Matrix]:
        self._record  # noqa: B018 - only a plain network has them
        weights = self._state.model.state_dict()
        return {key: value for key, value in weights.items() if key.endswith(f".{name}")}

    def _set_weights(self, name: str, values: list[Matrix]) -> None:
        keys = self._weights_named(name)
        if len(values) != len(keys):
            raise ValueError(f"the network has {len(keys)} layers of weights, not {len(values)}")
        self._state.model.load_state_dict(dict(zip(keys, values, strict=True)), strict=False)

    @property
    def coefs_(self) -> list[Matrix]:
        """Read-only, shaped (n_in, n_out). Assign a whole list to change them."""
        return [weight.T for weight in self._weights_named("weight").values()]

    @coefs_.setter
    def coefs_(self, values: list[Matrix]) -> None:
        self._set_weights("weight", [np.transpose(value) for value in values])

    @property
    def intercepts_(self) -> list[Matrix]:
        return list(self._weights_named("bias").values())

    @intercepts_.setter
    def intercepts_(self, values: list[Matrix]) -> None:
        self._set_weights("bias", values)

    @property
    def loss_curve_(self) -> list[float]:
        return self._record.loss_curve

    @property
    def loss_(self) -> float:
        return (self._record.loss_curve or [math.nan])[-1]

    @property
    def best_loss_(self) -> float | None:
        return None if self.validation_scores_ else min(self._record.loss_curve, default=math.inf)

    @property
    def validation_scores_(self) -> list[float] | None:
        return self._record.validation_scores or None

    @property
    def best_validation_score_(self) -> float | None:
        return max(self._record.validation_scores, default=None)

    @property
    def t_(self) -> int:
        return self._record.rows_seen

    @property
    def n_layers_(self) -> int:
        return len(self.coefs_) + 1

    @property
    def n_outputs_(self) -> int:
        return self._state.task.n_out

    @property
    def out_activation_(self) -> str:
        if isinstance(task := self._state.task, Classification):
            return "logistic" if task.is_binary else "softmax"
        return "exp" if task.poisson else "identity"
