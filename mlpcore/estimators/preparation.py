"""From a table's columns to one matrix: scaled numbers, then flags for gaps, then category ids."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from mlpcore.backends.locks import cached_property
from mlpcore.estimators import tables
from mlpcore.estimators.tables import Kind, Table

Floats = NDArray[np.float64]
_SAMPLE_ROWS = 100_000
_PIECE_VALUES = 1 << 19
# Far beyond where scaled numbers are clipped, and far within float32.
_LARGEST = 1e15
# A value needs this many rows to be worth a vector of its own, and a column gets this many at most.
_LEAST_ROWS, _MOST_LEVELS = 3, 2048
ONE_HOT_LEVELS = 48

# The numbers that a column gives: its value, and for a date also its place in the calendar.
PARTS: dict[str, Callable[[Floats], Floats]] = {
    "value": lambda values: values,
    "weekday": lambda days: (np.floor(days) + 3) % 7,
    "day of year": lambda days: days % 365.2425,
    "time of day": lambda days: days % 1,
}


@dataclass
class Number:
    source: int
    part: str
    center: float = 0.0
    scale: float = 1.0
    fill: float = 0.0
    """What stands in for a missing value, after scaling."""
    has_gaps: bool = False
    knots: list[float] = field(default_factory=list)
    """Quantiles of the scaled values, evenly spaced in rank."""
    common: list[float] = field(default_factory=list)
    """In a column that is mostly one value, the values that recur: each is also a category."""


@dataclass
class Category:
    source: int
    levels: list[str | None]
    """Ids count from 1. Rare and unseen values share id 0."""

    @cached_property
    def ids(self) -> dict[str | None, int]:
        return {name: position for position, name in enumerate(self.levels, 1)}


@dataclass
class Preparation:
    names: list[str] | None
    kinds: list[Kind]
    numbers: list[Number]
    categories: list[Category]

    @classmethod
    def learn(cls, table: Table, scaled: bool, knots: int = 0) -> Preparation:
        """Without `scaled`, a table of plain numbers stays as it is."""
        if scipy.sparse.issparse(table.matrix):
            return _for_sparse(table, scaled)
        learned = cls(table.names, [], [], [])
        count = min(table.rows, _SAMPLE_ROWS)
        sample = np.sort(np.random.default_rng(0).choice(table.rows, count, replace=False))
        for source in range(table.width):
            values = table.column(source)
            kind = "category" if table.is_category(source) else tables.kind_of(values)
            learned.kinds.append(kind)
            if kind == "category":
                learned.categories.append(Category(source, _levels(values)))
                continue
            read = (tables.days if kind == "date" else tables.numbers)(values, table.label(source))
            for part in PARTS if kind == "date" else ["value"]:
                number = Number(source, part, has_gaps=bool(np.isnan(read).any()))
                _fit_number(number, PARTS[part](read[sample]), scaled or kind == "date", knots)
                learned.numbers.append(number)
        return learned

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Preparation:
        numbers = [Number(**number) for number in saved["numbers"]]
        categories = [Category(**category) for category in saved["categories"]]
        return cls(saved["names"], saved["kinds"], numbers, categories)

    @cached_property
    def flagged(self) -> list[int]:
        return [position for position, number in enumerate(self.numbers) if number.has_gaps]

    @cached_property
    def spiked(self) -> list[int]:
        return [position for position, number in enumerate(self.numbers) if number.common]

    @cached_property
    def id_counts(self) -> list[int]:
        """For each column of ids, how many there are."""
        levels = [self.numbers[position].common for position in self.spiked]
        return [len(each) + 1 for each in levels + [c.levels for c in self.categories]]

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.flagged) + len(self.id_counts)

    @cached_property
    def _scaling(self) -> tuple[Floats, ...]:
        names = "center", "scale", "fill"
        return tuple(np.array([getattr(n, name) for n in self.numbers]) for name in names)

    @cached_property
    def _all_numbers(self) -> bool:
        return set(self.kinds) == {"number"}

    def read(self, x: Any, owner: str) -> Table:
        """A table to predict on, with its columns in the order of the one that was learned."""
        table = tables.read_table(x, has_dates="date" in self.kinds)
        if self.names is None or table.names is None or table.names == self.names:
            if table.width != len(self.kinds):
                raise ValueError(
                    f"X has {table.width} features, but {owner} is expecting "
                    f"{len(self.kinds)} features as input"
                )
            return table
        missing = [name for name in self.names if name not in table.names]
        extra = [name for name in table.names if name not in self.names]
        if missing or extra:
            problems = [f"lacks the columns {missing}"] * bool(missing)
            problems += [f"has the columns {extra}, unseen in fit"] * bool(extra)
            raise ValueError(f"X {' and '.join(problems)}")
        order = [table.names.index(name) for name in self.names]
        return Table(table.rows, table.width, self.names, lambda i: table.column(order[i]))

    def transform(self, table: Table, dtype: str, rows: Any = slice(None)) -> NDArray[Any]:
        """These rows as a matrix, made a piece at a time so that memory stays near its size."""
        if table.matrix is not None and self._all_numbers:
            matrix = table.matrix[rows]
            count, columns = matrix.shape[0], []
        else:
            matrix = None
            columns = [table.column(source)[rows] for source in range(table.width)]
            count = len(columns[0])
        result = np.empty((count, self.width), dtype)
        size = max(1, _PIECE_VALUES // self.width)
        for start in range(0, count, size):
            piece = slice(start, start + size)
            if matrix is None:
                raw = self._gathered([column[piece] for column in columns], table)
            else:
                raw = matrix[piece] if type(matrix) is np.ndarray else matrix[piece].toarray()
            self._write_numbers(raw, result[piece], table)
            for at, category in enumerate(self.categories, self.width - len(self.categories)):
                names = map(tables.level, columns[category.source][piece].tolist())
                result[piece, at] = [category.ids.get(name, 0) for name in names]
        return result

    def _gathered(self, columns: list[tables.Values], table: Table) -> Floats:
        raw, read = np.empty((len(columns[0]), len(self.numbers))), np.empty(0)
        for position, number in enumerate(self.numbers):
            if number.part == "value":
                reader = tables.days if self.kinds[number.source] == "date" else tables.numbers
                read = reader(columns[number.source], table.label(number.source))
            raw[:, position] = PARTS[number.part](read)
        return raw

    def _write_numbers(self, raw: NDArray[Any], out: NDArray[Any], table: Table) -> None:
        (center, scale, fill), at = self._scaling, len(self.numbers)
        with np.errstate(over="ignore"):
            scaled = (raw - center) / scale
        out[:, at : at + len(self.flagged)] = 0
        if not (abs(scaled) <= _LARGEST).all():
            for position in np.flatnonzero(np.isinf(raw).any(axis=0)).tolist():
                tables.numbers(table.column(position), table.label(position))  # raises
            gaps = np.isnan(scaled)
            scaled = np.where(gaps, fill, scaled.clip(-_LARGEST, _LARGEST))
            out[:, at : at + len(self.flagged)] = gaps[:, self.flagged]
        out[:, :at] = scaled
        for column, position in enumerate(self.spiked, at + len(self.flagged)):
            # In float32, so that a table gives the same ids in either precision.
            common = np.array(self.numbers[position].common, np.float32)
            values = raw[:, position].clip(-1e38, 1e38).astype(np.float32)
            found = np.searchsorted(common, values).clip(max=len(common) - 1)
            out[:, column] = np.where(common[found] == values, found + 1, 0)


def _levels(values: tables.Values) -> list[str | None]:
    counts = Counter(map(tables.level, values.tolist()))
    least = 1 if len(counts) <= ONE_HOT_LEVELS else _LEAST_ROWS
    kept = [name for name, count in counts.most_common(_MOST_LEVELS) if count >= least]
    return sorted(kept, key=lambda name: (name is None, name))


def _fit_number(number: Number, values: Floats, scaled: bool, knots: int) -> None:
    values = values[~np.isnan(values)]
    if not len(values):
        return
    low, first, median, third, high = map(float, np.quantile(values, [0, 0.25, 0.5, 0.75, 1]))
    if not scaled:
        number.fill = median
        return
    number.center, number.scale = median, third - first or high / 2 - low / 2 or 1.0
    if not knots:
        return
    distinct, counts = np.unique(values.clip(-1e38, 1e38).astype(np.float32), return_counts=True)
    if len(distinct) > 2:
        edges = np.quantile(values, np.linspace(0, 1, knots + 1))
        number.knots = ((edges - number.center) / number.scale).clip(-_LARGEST, _LARGEST).tolist()
    recurring = counts >= 5
    mostly_one = counts.max() > len(values) / 2 and counts[recurring].sum() > 0.9 * len(values)
    if mostly_one and 2 < recurring.sum() <= _MOST_LEVELS:
        number.common = distinct[recurring].tolist()


def _for_sparse(table: Table, scaled: bool) -> Preparation:
    """Each column is divided by its largest size, which keeps zeros at zero."""
    matrix = table.matrix
    sizes, gaps = np.zeros(table.width), np.zeros(table.width, bool)
    np.fmax.at(sizes, matrix.indices, np.abs(matrix.data, dtype=float))
    gaps[matrix.indices[np.isnan(matrix.data)]] = True
    for source in np.flatnonzero(np.isinf(sizes)).tolist():
        tables.numbers(table.column(source), table.label(source))  # raises
    numbers = [
        Number(source, "value", scale=float(size or 1) if scaled else 1.0, has_gaps=bool(gap))
        for source, (size, gap) in enumerate(zip(sizes, gaps, strict=True))
    ]
    return Preparation(None, ["number"] * table.width, numbers, [])
