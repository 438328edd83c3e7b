"""What is learned about each column of a table."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.backends.locks import cached_property
from mlpcore.estimators import cells
from mlpcore.estimators.cells import Floats, Values
from mlpcore.estimators.tables import Table

# Far beyond where scaled numbers are clipped, and far within float32.
LARGEST = 1e15
ONE_HOT_LEVELS = 48
# A value needs this many rows to be worth a vector of its own, and a column gets this many at most.
_LEAST_ROWS, _MOST_LEVELS = 3, 2048
_SAMPLE_ROWS = 100_000

# The numbers that a column gives: its value, and for a date also its place in the calendar.
# They use operators alone, so that they can also be recorded.
PARTS: dict[str, Callable[[Array], Array]] = {
    "value": lambda values: values,
    "weekday": lambda days: (days // 1 + 3) % 7,
    "day of year": lambda days: days % 365.2425,
    "time of day": lambda days: days % 1,
}


@dataclass(frozen=True)
class Treatment:
    scaled: bool
    """Without it, numbers stay as they are."""
    knots: int
    complete: bool
    """No more rows will come, so a column that never varies has nothing to teach."""


@dataclass
class Number:
    source: int
    part: str = "value"
    center: float = 0.0
    scale: float = 1.0
    """Infinity hides a column: weights that never learned would turn its new values into noise."""
    fill: float = 0.0
    """What stands in for a missing value, after scaling."""
    has_gaps: bool = False
    knots: list[float] = field(default_factory=list)
    """Quantiles of the scaled values, evenly spaced in rank."""
    common: list[float] = field(default_factory=list)
    """In a column that is mostly one value, the values that recur: each is also a category."""

    def ids_of(self, values: Floats) -> Values:
        common, values = np.array(self.common, np.float32), rounded(np, values)
        found = np.searchsorted(common, values).clip(max=len(common) - 1)
        return np.where(common[found] == values, found + 1, 0)


@dataclass
class Category:
    source: int
    levels: list[str | None]
    """Ids count from 1. Rare and unseen values share id 0."""

    @cached_property
    def _ids(self) -> dict[str | None, int]:
        return {name: position for position, name in enumerate(self.levels, 1)}

    def ids_of(self, values: Values) -> list[int]:
        return [self._ids.get(name, 0) for name in cells.levels(values)]


def learn_category(source: int, values: Values, treatment: Treatment) -> Category:
    counts = Counter(cells.levels(values))
    if len(counts) == 1 and treatment.complete:
        return Category(source, [])
    least = 1 if len(counts) <= ONE_HOT_LEVELS else _LEAST_ROWS
    kept = [name for name, count in counts.most_common(_MOST_LEVELS) if count >= least]
    return Category(source, sorted(kept, key=lambda name: (name is None, name)))


def warn_if_mostly_numbers(values: Values, label: str) -> None:
    """One "?" among measurements would otherwise lose their order without a word."""
    sample = values[:: max(1, len(values) // 1000)]
    numbers = cells.numbers(sample)
    words, distinct = sample[np.isinf(numbers)], np.unique(numbers[np.isfinite(numbers)])
    if len(distinct) > ONE_HOT_LEVELS and len(set(cells.levels(words))) < len(distinct) / 10:
        example = f", such as {words[0]!r:.40}," if len(words) else ""
        warnings.warn(
            f"{label} looks like numbers, but has text{example} and so is taken as categories. "
            "Convert it to numbers, or to a categorical dtype if that is meant",
            stacklevel=6,
        )


def learn_number(source: int, part: str, column: Floats, treatment: Treatment) -> Number:
    values = PARTS[part](column[~np.isnan(column)])
    number = Number(source, part, has_gaps=len(values) < len(column))
    if not len(values):
        return Number(source, part, scale=math.inf) if treatment.complete else number
    low, high = float(values.min()), float(values.max())
    if len(values) > _SAMPLE_ROWS:
        values = np.random.default_rng(0).choice(values, _SAMPLE_ROWS, replace=False)
    first, median, third = map(float, np.quantile(values, [0.25, 0.5, 0.75]))
    if not treatment.scaled:
        number.fill = median
        return number
    if_constant = math.inf if treatment.complete else abs(median) or 1.0
    number.center, number.scale = median, third - first or high / 2 - low / 2 or if_constant
    if treatment.knots:
        number.knots, number.common = _knots(number, values, treatment.knots), _common(values)
    return number


def _knots(number: Number, values: Floats, count: int) -> list[float]:
    if len(np.unique(values)) <= 2:
        return []
    edges = np.quantile(values, np.linspace(0, 1, count + 1))
    with np.errstate(over="ignore"):
        return list(((edges - number.center) / number.scale).clip(-LARGEST, LARGEST).tolist())


def _common(values: Floats) -> list[float]:
    distinct, counts = np.unique(rounded(np, values), return_counts=True)
    recurring = counts >= 5
    mostly_one = counts.max() > len(values) / 2 and counts[recurring].sum() > 0.9 * len(values)
    return (
        distinct[recurring].tolist() if mostly_one and 2 < recurring.sum() <= _MOST_LEVELS else []
    )


def rounded(xp: Namespace, values: Array) -> Array:
    """To float32, so that a table gives the same ids in either precision."""
    return xp.astype(xp.clip(values, -1e38, 1e38), xp.float32)


def learn_sparse(table: Table, treatment: Treatment) -> list[Number]:
    """Each column is divided by its largest size, which keeps zeros at zero."""
    matrix = table.matrix
    sizes, gaps = np.zeros(table.width), np.zeros(table.width, bool)
    np.fmax.at(sizes, matrix.indices, np.abs(matrix.data, dtype=float))
    gaps[matrix.indices[np.isnan(matrix.data)]] = True
    for source in np.flatnonzero(np.isinf(sizes)).tolist():
        cells.checked("number", table.column(source), table.label(source))
    sizes[sizes == 0] = math.inf if treatment.complete else 1
    return [
        Number(source, scale=size if treatment.scaled else 1.0, has_gaps=gap)
        for source, (size, gap) in enumerate(zip(sizes.tolist(), gaps.tolist(), strict=True))
    ]
