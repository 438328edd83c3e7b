"""What is to be predicted: how targets become numbers, their loss, and how outputs are read."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import scipy.optimize
from numpy.typing import NDArray
from sklearn.metrics import r2_score

from mlpcore import formulas
from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.estimators import cells, saved_labels
from mlpcore.names import positive_number

Matrix = NDArray[Any]


def _columns(y: Matrix) -> Matrix:
    return y.reshape(len(y), -1)


@dataclass
class Classification:
    """One head of logits for each column of y. A head of two classes has a single logit."""

    classes: list[Matrix]
    temperature: float = 1.0
    needs_calibration = True

    def __post_init__(self) -> None:
        sizes = [len(each) if len(each) > 2 else 1 for each in self.classes]
        self.heads = [slice(*ends) for ends in pairwise([0, *accumulate(sizes)])]
        self.n_out = sum(sizes)
        self.is_binary = self.n_out == len(self.classes)

    @classmethod
    def learn(cls, y: Matrix, classes: Any = None) -> Classification:
        columns = _columns(y)
        is_numeric = all(cells.kind_of(column) == "number" for column in columns.T)
        if is_numeric and y.dtype.kind in "fO" and (cells.numbers(y) % 1).any():
            raise ValueError("Unknown label type: y is continuous. For numbers, use MLPRegressor")
        lists_each = classes is not None and len(classes) and np.ndim(next(iter(classes)))
        if columns.shape[1] > 1 and not lists_each and is_numeric and np.isin(y, (0, 1)).all():
            return cls([np.array([0, 1], y.dtype)] * columns.shape[1])
        if classes is None:
            return cls([_distinct(column) for column in columns.T])
        return cls([_distinct(np.asarray(list(c))) for c in (classes if lists_each else [classes])])

    @property
    def is_multilabel(self) -> bool:
        return len(self.classes) > 1 and all(each.tolist() == [0, 1] for each in self.classes)

    def encode(self, y: Matrix) -> Matrix:
        columns = _columns(y)
        if columns.shape[1] != len(self.classes):
            raise ValueError(
                f"y has {columns.shape[1]} columns, not the {len(self.classes)} of fit"
            )
        codes = np.empty(columns.shape, np.float32)
        for position, classes in enumerate(self.classes):
            known = {label: code for code, label in enumerate(classes.tolist())}
            try:
                codes[:, position] = [known[label] for label in columns[:, position].tolist()]
            except KeyError as error:
                raise ValueError(f"y has the class {error}, which is not among {classes}") from None
        return codes

    def loss(self, xp: Namespace, output: Array, target: Array) -> Array:
        """Summed over the heads."""
        if self.is_binary:
            return formulas.binary_cross_entropy(xp, output, target) * self.n_out
        total = 0
        for position, head in enumerate(self.heads):
            single = head.stop - head.start == 1
            loss = formulas.binary_cross_entropy if single else formulas.cross_entropy
            total = total + loss(xp, output[:, head], target[:, position : position + 1])
        return total

    def probabilities(self, logits: Array, xp: Namespace = np) -> list[Array]:
        """A matrix for each head; but for labels of 0 and 1, one with a column for each."""
        heads = self._by_head(logits, xp)
        return [xp.stack([head[:, 1] for head in heads], axis=1)] if self.is_multilabel else heads

    def _by_head(self, logits: Array, xp: Namespace) -> list[Array]:
        """For each head, the probability of each class."""
        found = []
        for classes, head in zip(self.classes, self.heads, strict=True):
            z = xp.asarray(logits[:, head], dtype=xp.float64) / self.temperature
            z = xp.concat([xp.zeros_like(z), z], axis=1) if len(classes) <= 2 else z
            found.append(formulas.softmax(xp, z[:, : len(classes)]))
        return found

    def codes(self, logits: Array, xp: Namespace = np) -> Array:
        if self.is_binary:
            return xp.where(logits > 0, [len(classes) - 1 for classes in self.classes], 0)
        return xp.stack([xp.argmax(p, axis=1) for p in self._by_head(logits, xp)], axis=1)

    def error(self, logits: Matrix, codes: Matrix, weights: Matrix | None) -> float:
        """The error rate. The loss worsens well before that does, but is steadier on few rows."""
        wrong = (self.codes(logits) != codes).mean(axis=1)
        loss = np.minimum(self.loss(np, logits, codes), 100)
        return float(np.average(wrong + max(1e-3, (20 / len(codes)) ** 2) * loss, weights=weights))

    def score(self, logits: Matrix, codes: Matrix, weights: Matrix | None) -> float:
        return float(np.average((self.codes(logits) == codes).all(axis=1), weights=weights))

    def calibrate(self, logits: Matrix, codes: Matrix, weights: Matrix | None) -> None:
        """Choose the temperature that suits held-out rows, drawn toward 1 when they are few."""

        def loss(log_temperature: float) -> float:
            each = self.loss(np, logits / np.exp(log_temperature), codes)
            return float(np.average(each, weights=weights)) + log_temperature**2 / len(codes)

        self.temperature = float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-2, 3)).x))

    def to_json(self) -> dict[str, Any]:
        return {"classes": saved_labels.to_json(self.classes), "temperature": self.temperature}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Classification:
        temperature = positive_number("the temperature", saved["temperature"])
        return cls(saved_labels.from_json(saved["classes"]), temperature)


def _distinct(labels: Matrix) -> Matrix:
    if labels.dtype != object:
        return np.unique(labels)
    distinct = list(dict.fromkeys(labels.tolist()))
    try:
        distinct.sort()
    except TypeError:  # labels of several types
        distinct.sort(key=repr)
    return np.fromiter(distinct, object, len(distinct))


@dataclass
class Regression:
    """The outputs are each target's mean, then its quantiles, in standard units."""

    center: list[float]
    scale: list[float]
    quantiles: list[float]
    poisson: bool = False
    shifts: list[float] | None = None
    """What `calibrate` adds to each quantile's output."""

    def __post_init__(self) -> None:
        self.targets = len(self.center)
        self.n_out = self.targets * (1 + len(self.quantiles))
        self._center, self._scale = np.array(self.center), np.array(self.scale)

    @classmethod
    def learn(
        cls,
        y: Matrix,
        weights: Matrix | None,
        scaled: bool,
        complete: bool,
        quantiles: list[float],
        poisson: bool,
    ) -> Regression:
        """A constant target is predicted exactly, unless more rows may come: not `complete`."""
        values = _numbers(y if weights is None else y[weights > 0])
        shares = None if weights is None else weights[weights > 0] / weights.max()
        center, scale = np.zeros(values.shape[1]), np.ones(values.shape[1])
        if scaled:
            size = np.abs(values).max(axis=0)
            size[size == 0] = 1
            units = values / size  # so that squares stay in range
            center, scale = size * np.average(units, 0, shares), size * units.std(axis=0)
            scale = scale if complete else np.where(scale > 0, scale, size)
        return cls(center.tolist(), scale.tolist(), quantiles, poisson)

    def encode(self, y: Matrix) -> Matrix:
        values = _numbers(y)
        if values.shape[1] != self.targets:
            raise ValueError(f"y has {values.shape[1]} columns, not the {self.targets} of fit")
        if self.poisson and (values < 0).any():
            raise ValueError("the Poisson loss needs a y that is never negative")
        return np.asarray((values - self._center) / np.where(self._scale > 0, self._scale, 1))

    def loss(self, xp: Namespace, output: Array, target: Array) -> Array:
        mean = output[:, : self.targets]
        if self.poisson:  # the half deviance, which is 0 for a perfect prediction
            least = target - target * xp.log(xp.where(target > 0, target, 1))
            total = formulas.poisson(xp, mean, target) - xp.mean(least, axis=-1)
        else:
            total = formulas.mse(xp, mean, target) / 2
        for position, q in enumerate(self.quantiles, 1):
            own = output[:, position * self.targets : (position + 1) * self.targets]
            total = total + formulas.quantile(xp, own, target, q) / len(self.quantiles)
        return total

    def means(self, output: Array, xp: Namespace = np) -> Array:
        mean = output[:, : self.targets] * self._scale + self._center
        return xp.exp(mean) if self.poisson else mean

    def unsorted_levels(self, output: Array) -> Array:
        """The first quantile of each target, then the second, and so on."""
        scale, center = (np.tile(each, len(self.quantiles)) for each in (self._scale, self._center))
        return (output[:, self.targets :] + np.array(self.shifts or 0.0)) * scale + center

    @property
    def needs_calibration(self) -> bool:
        return bool(self.quantiles)

    @property
    def ranks(self) -> Matrix:
        return np.argsort(np.argsort(self.quantiles))

    def levels(self, output: Matrix) -> Matrix:
        """(rows, targets, quantiles), in an order that never crosses."""
        own = self.unsorted_levels(output).reshape(len(output), -1, self.targets)
        return np.asarray(np.sort(own, axis=1)[:, self.ranks].mT)

    def error(self, output: Matrix, target: Matrix, weights: Matrix | None) -> float:
        return float(np.average(self.loss(np, output, target), weights=weights))

    def score(self, output: Matrix, target: Matrix, weights: Matrix | None) -> float:
        truth = target * self._scale + self._center
        return float(r2_score(truth, self.means(output), sample_weight=weights))

    def calibrate(self, output: Matrix, target: Matrix, weights: Matrix | None) -> None:
        """Shift each quantile until it has its share of the held-out rows below it."""
        misses = np.tile(target, len(self.quantiles)) - output[:, self.targets :]
        shares = np.repeat(self.quantiles, self.targets)
        self.shifts = [
            float(np.quantile(miss, share, method="inverted_cdf", weights=weights))
            for miss, share in zip(misses.T, shares, strict=True)
        ]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Regression:
        task = cls(**saved)
        numbers = [*task.center, *task.scale, *(task.shifts or ())]
        if not np.isfinite(numbers).all() or not all(0 < q < 1 for q in task.quantiles):
            raise ValueError("its targets' scales or quantiles are out of range")
        shifts = task.n_out - task.targets
        if len(task.scale) != task.targets or len(task.shifts or range(shifts)) != shifts:
            raise ValueError("its scales do not match its targets")
        return task


def _numbers(y: Matrix) -> Matrix:
    return np.stack([cells.checked("number", column, "y") for column in _columns(y).T], axis=1)


Task = Classification | Regression
