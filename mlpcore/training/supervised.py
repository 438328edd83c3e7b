"""The usual objective, the mean loss of outputs against targets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from mlpcore.architecture import ROWS, Architecture
from mlpcore.backends.dispatch import Array, Namespace, to_host
from mlpcore.backends.graph.recorded import Recorded
from mlpcore.formulas import losses
from mlpcore.ids import check_ids
from mlpcore.inputs import as_rows
from mlpcore.names import choose
from mlpcore.store import Store
from mlpcore.training import recording
from mlpcore.training.data import Column, Dataset, column, numbers_of
from mlpcore.training.targets import checked_targets
from mlpcore.training.weighting import by_class, checked_weights, class_sizes, class_table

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
        self.fixed_name = _BUILT_IN.get(id(self.function))
        """The same, if it has no settings of the user's."""

    def __call__(self, xp: Namespace, model: object, data: dict[str, Any]) -> Any:
        x, target, *weight = data[ROWS.name]
        layers = recording.current().apply(self.architecture, self.store, x)
        # A cross-entropy sees the logits behind a final softmax or sigmoid.
        output = Recorded([x.node, *layers][-2 if self._ends_in_probabilities() else -1])
        each = self._per_row(xp, output, target)
        if not weight:
            return xp.mean(each)
        total = xp.sum(weight[0])
        share = weight[0] / xp.where(total > 0, total, 1)
        return {"loss": xp.sum(xp.where(share > 0, share * each, 0)), recording.WEIGHT: total}

    def _ends_in_probabilities(self) -> bool:
        last = self.architecture.parts[-1].description.get("f")
        suited = next((name for name, ends in _LOGITS_BEHIND.items() if last in ends), None)
        if suited is not None and self.name in _LOGITS_BEHIND and self.name != suited:
            raise ValueError(f'a network that ends in {last} goes with loss="{suited}"')
        return suited is not None and self.name == suited

    def _per_row(self, xp: Namespace, output: Recorded, target: Recorded) -> Recorded:
        try:
            each = self.function(xp, output, target)
        except TypeError as error:
            error.add_note(
                "A loss is a name, or a function f(xp, output, target) written with xp, "
                "as in `lambda xp, output, target: xp.abs(output - target)`."
            )
            raise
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

    def dataset(self, x: Any, y: Any, sample_weight: Any = None) -> Dataset:
        if y is None:
            raise TypeError("y is missing: pass targets, or an objective= with a dict of data")
        dtype, n_out = self.architecture.dtype, self.architecture.n_out
        x, y = numbers_of(x, "x"), numbers_of(y, "y")
        inputs, leading = self._inputs(x), x.shape[:-1]
        targets = checked_targets(_flattened(y, leading), self.name, n_out, dtype)
        columns = [inputs, targets]
        if sample_weight is not None:
            given = _flattened(numbers_of(sample_weight, "sample_weight"), leading)
            columns.append(checked_weights(given, dtype))
        return Dataset({ROWS.name: tuple(columns)}, dtype)  # which compares the lengths

    def weighted_by_class(self, data: Dataset, class_weight: Any) -> Dataset:
        inputs, targets, *given = data.columns
        table = class_table(class_weight, self.class_sizes(data))
        weights = by_class(targets, self.name, self.architecture.n_out, table)
        if given:
            weights = weights * to_host(given[0].values)[:, 0]
        weighted = inputs, targets, checked_weights(weights, data.dtype)
        return Dataset({ROWS.name: weighted}, data.dtype, data.subsets)

    def class_sizes(self, data: Dataset) -> Array:
        counted = data.subsets.get(ROWS, slice(None))
        return class_sizes(data.columns[1], self.name, self.architecture.n_out, counted)

    def _inputs(self, x: Array) -> Column:
        if not x.size:
            raise ValueError(f"x is empty: its shape is {x.shape}")
        inputs = column(as_rows(x, self.architecture.n_in), "x", ROWS, self.architecture.dtype)
        inputs.require_finite()
        if self.architecture.parts[0].kind == "Embedding":
            for start, piece in inputs.pieces():
                check_ids(self.architecture, piece, start)
        return inputs


def _flattened(values: Array, leading: tuple[int, ...]) -> Array:
    """Targets for inputs with no, or several, leading axes."""
    if len(leading) == 1:
        return values
    if values.shape[: len(leading)] != leading or values.ndim > len(leading) + 1:
        raise ValueError(f"x has examples in shape {leading}, which does not match {values.shape}")
    return values.reshape(-1, *values.shape[len(leading) :])
