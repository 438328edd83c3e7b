"""The usual objective, the mean loss of outputs against targets, and the checks on its data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpcore.architecture import ROWS, Architecture
from mlpcore.backends import dispatch
from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.backends.graph.recorded import Recorded
from mlpcore.formulas import losses
from mlpcore.inference import check_ids
from mlpcore.inputs import as_rows, host_array
from mlpcore.names import choose
from mlpcore.store import Store
from mlpcore.training import recording
from mlpcore.training.data import Column, Dataset, column, numbers_of

_LOGITS_BEHIND = {"cross_entropy": ("softmax", "log_softmax"), "binary_cross_entropy": ("sigmoid",)}
_BUILT_IN = {id(f): name for name, f in losses.BY_NAME.items()}


@dataclass
class Supervised:
    architecture: Architecture
    store: Store
    loss: str | losses.Loss

    def __post_init__(self) -> None:
        loss = self.loss
        self.function = loss if callable(loss) else choose("loss", loss, losses.BY_NAME)
        self.name = _BUILT_IN.get(id(getattr(self.function, "func", self.function)))
        """The built-in loss that it is, perhaps under `functools.partial`."""

    def __call__(self, xp: Namespace, model: object, data: dict[str, Any]) -> Any:
        x, target, *weight = data[ROWS.name]
        layers = recording.current().apply(self.architecture, self.store, x)
        output = Recorded([x.node, *layers][-2 if self._ends_in_probabilities() else -1])
        each = self._per_row(xp, output, target)
        if not weight:
            return xp.mean(each)
        total = xp.sum(weight[0])
        share = weight[0] / xp.where(total > 0, total, 1)
        return {"loss": xp.sum(xp.where(share > 0, share * each, 0)), recording.WEIGHT: total}

    def _ends_in_probabilities(self) -> bool:
        if self.name == "cross_entropy" and self.architecture.n_out == 1:
            raise ValueError(
                "cross_entropy needs an output for each class: "
                'with a single output, use loss="binary_cross_entropy"'
            )
        last = self.architecture.parts[-1].description.get("f")
        suited = next((name for name, ends in _LOGITS_BEHIND.items() if last in ends), None)
        if suited is not None and self.name in _LOGITS_BEHIND and self.name != suited:
            raise ValueError(f'a network that ends in {last} goes with loss="{suited}"')
        return suited is not None and self.name == suited

    def _per_row(self, xp: Namespace, output: Recorded, target: Recorded) -> Recorded:
        try:
            each = self.function(xp, output, target)
        except ValueError:
            if target.ndim != 1 or self.name:
                raise
            # A function written for a column of targets may be given a vector of them.
            each = self.function(xp, output, target[:, None])
        if not isinstance(each, Recorded) or each.node.rows != ROWS:
            found = f"shape {each.shape}" if isinstance(each, Recorded) else type(each).__name__
            raise ValueError(
                f"a loss must return a value for each row, not {found}: reduce with axis=-1 only"
            )
        each = xp.astype(each, output.dtype)
        return each if each.ndim == 1 else xp.mean(each, axis=1)  # type: ignore[no-any-return]

    def dataset(
        self, x: Any, y: Any, sample_weight: Any = None, class_weight: Any = None
    ) -> Dataset:
        if y is None:
            raise TypeError("y is missing: pass targets, or an objective= with a dict of data")
        dtype = self.architecture.dtype
        x, y = numbers_of(x, "x"), numbers_of(y, "y")
        if not x.size:
            raise ValueError(f"x is empty: its shape is {x.shape}")
        leading, x = x.shape[:-1], as_rows(x, self.architecture.n_in)
        inputs = Column("x", ROWS, x, dtype)
        inputs.require_finite()
        if self.architecture.parts[0].kind == "Embedding":
            for start, piece in inputs.pieces():
                check_ids(self.architecture, piece, start)
        columns = [inputs, self._targets(_flattened(y, leading))]
        if sample_weight is not None:
            weights = _flattened(numbers_of(sample_weight, "sample_weight"), leading)
            columns.append(_weights(weights, dtype))
        dataset = Dataset({ROWS.name: tuple(columns)}, dtype)
        if class_weight is None:
            return dataset
        weights = self._class_weights(columns[1], class_weight)
        weights = weights * dispatch.to_host(columns[2].values)[:, 0] if columns[2:] else weights
        return Dataset({ROWS.name: (*columns[:2], _weights(weights, dtype))}, dtype)

    def _targets(self, y: Array) -> Column:
        dtype, classes = self.architecture.dtype, self.architecture.n_out
        labelled = self.name == "cross_entropy" and (y.ndim == 1 or y.shape[1:] == (1,))
        whole = y.dtype.kind in "iu"
        indices = self.name is None and whole and y.shape[1:] != (classes,) and classes > 1
        targets = column(y, "y", ROWS, "int64" if labelled or indices else dtype)
        if labelled and classes > 1:
            expected = (
                f"cross_entropy on {classes} outputs takes whole labels from 0 to {classes - 1}"
            )
            if not whole or y.min() < 0 or y.max() >= classes:
                targets.require(lambda v: (v >= 0) & (v < classes) & (np.floor(v) == v), expected)
        elif not labelled:
            targets.require_finite()
            for holds, expected in _DOMAINS.get(self.name, ()):
                targets.require(holds, expected)
        return targets

    def classes_of(self, targets: Column) -> Array | None:
        """Each row's class, if the task is to classify."""
        if self.name not in _LOGITS_BEHIND and targets.dtype != "int64":
            return None
        values = dispatch.to_host(targets.values)
        if values.shape[1] > 1:
            return values.argmax(axis=1)
        return (
            values[:, 0].astype(np.int64) if targets.dtype == "int64" else (values[:, 0] > 0.5) * 1
        )

    def _class_weights(self, targets: Column, class_weight: Any) -> Array:
        count, values = max(2, self.architecture.n_out), dispatch.to_host(targets.values)
        if self.name == "binary_cross_entropy" and values.shape[1] == 1:
            values = np.hstack([1 - values.astype(float), values])
        elif self.name != "cross_entropy" or values.shape[1] not in (1, count):
            raise ValueError("class_weight needs a cross-entropy with one class for each row")
        labels = values[:, 0].astype(np.int64) if values.shape[1] == 1 else None
        if isinstance(class_weight, str):
            choose("class_weight", class_weight, {"balanced": None})
            sizes = values.sum(axis=0) if labels is None else np.bincount(labels, minlength=count)
            class_weight = len(values) / np.count_nonzero(sizes) / np.where(sizes > 0, sizes, 1)
        elif isinstance(class_weight, Mapping):
            if unknown := class_weight.keys() - range(count):
                raise ValueError(
                    f"class_weight names {unknown}, but classes run from 0 to {count - 1}"
                )
            class_weight = [class_weight.get(label, 1) for label in range(count)]
        table = host_array(class_weight, "class_weight").astype(float)
        if table.shape != (count,) or not np.all((table >= 0) & np.isfinite(table)):
            raise ValueError(f"class_weight must be {count} finite numbers, none negative")
        return values @ table if labels is None else table[labels]


def _flattened(values: Array, leading: tuple[int, ...]) -> Array:
    """Targets for inputs with no, or several, leading axes."""
    if len(leading) == 1:
        return values
    if values.shape[: len(leading)] != leading or values.ndim > len(leading) + 1:
        raise ValueError(f"x has examples in shape {leading}, which does not match {values.shape}")
    return values.reshape(-1, *values.shape[len(leading) :])


def _weights(values: Array, dtype: str) -> Column:
    weights = column(values, "sample_weight", ROWS, dtype)
    if weights.values.shape[1] != 1:
        raise ValueError(
            f"sample_weight must have one number for each row, not shape {values.shape}"
        )
    weights.require_finite()
    weights.require(lambda v: v >= 0, "weights cannot be negative")
    return weights._replace(ndim=1)


_DOMAINS: dict[str | None, list[tuple[Callable[[Array], Array], str]]] = {
    "poisson": [(lambda v: v >= 0, "counts cannot be negative")],
    "binary_cross_entropy": [
        (lambda v: (v >= 0) & (v <= 1), "binary_cross_entropy takes labels from 0 to 1")
    ],
    "cross_entropy": [
        (lambda v: v >= 0, "probabilities cannot be negative"),
        (
            lambda v: abs(v.sum(axis=1, keepdims=True, dtype=float) - 1) < 0.02,
            "each row of probabilities must sum to 1; "
            'for several labels at once use loss="binary_cross_entropy"',
        ),
    ],
}
