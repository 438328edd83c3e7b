"""Training data: named columns of numbers along row axes, checked but not copied."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlpcore.backends import dispatch
from mlpcore.backends.cpu.program import MOST_ROWS
from mlpcore.backends.dispatch import CPU, Array, Place
from mlpcore.backends.graph.nodes import Rows
from mlpcore.backends.graph.recorded import placeholder
from mlpcore.inputs import converted, host_array, real_array
from mlpcore.training.shards import Part, Shards

Index = NDArray[np.int64]
# Each check on a card costs a wait, so its pieces are large, and small data is checked on the host.
_PIECE_VALUES, _CARD_PIECE_VALUES, _FETCHED_VALUES = 1 << 20, 1 << 26, 1 << 17


class Column(NamedTuple):
    label: str
    """What errors call it."""
    axis: Rows
    values: Array
    """A NumPy or CuPy matrix, in the dtype and layout that it came in."""
    dtype: str
    ndim: int = 2

    @property
    def name(self) -> str:
        return f"data/{self.label}"

    def to_check(self) -> Array:
        values = self.values
        is_fetched = type(values) is not np.ndarray and values.size <= _FETCHED_VALUES
        return dispatch.to_host(values) if is_fetched else values

    def pieces(self) -> Iterator[tuple[int, Array]]:
        rows, width = self.values.shape
        values = self.to_check()
        most = _PIECE_VALUES if isinstance(values, np.ndarray) else _CARD_PIECE_VALUES
        size = max(1, most // width)
        return ((start, values[start : start + size]) for start in range(0, rows, size))

    def require(self, holds: Callable[[Array], Array], expected: str) -> None:
        """Name the first row where `holds`, given a matrix, is not true throughout."""
        for start, piece in self.pieces():
            if not (good := holds(piece)).all():
                row, at = (int(i) for i in np.argwhere(~dispatch.to_host(good))[0])
                width = piece.shape[1]
                if good.shape[1] != width:  # a condition on whole rows
                    found = f"{piece[row]} in row {start + row}"
                else:
                    found = f"{piece[row, at]} in row {start + row}"
                    found += f", column {at}" if width > 1 else ""
                raise ValueError(f"{self.label} has {found}, but {expected}")

    def require_finite(self) -> None:
        if self.values.dtype.kind != "f":
            return
        if self.values.dtype.itemsize > np.dtype(self.dtype).itemsize:
            largest = float(np.finfo(self.dtype).max)
            self.require(lambda v: abs(v) <= largest, f"training needs finite {self.dtype} numbers")
        elif self.values.size > _PIECE_VALUES or not np.isfinite(self.to_check()).all():
            self.require(np.isfinite, "training needs finite numbers")


def numbers_of(x: Any, label: str) -> Array:
    """`x` as a NumPy array, or as a CuPy array if it is on a card."""
    x = real_array(x, label)
    if type(x) is np.ndarray:
        return x
    card = dispatch.card_of(x)
    return (dispatch.resolve(card) or CPU).put(x) if card else dispatch.to_host(x)


def column(values: Array, label: str, axis: Rows, dtype: str) -> Column:
    if values.ndim not in (1, 2) or not values.size:
        problem = "is empty" if values.ndim in (1, 2) else "must be a vector or a matrix"
        raise ValueError(f"{label} {problem}: its shape is {values.shape}")
    if len(values) > MOST_ROWS:
        raise ValueError(f"{label} has {len(values):,} rows; training takes {MOST_ROWS:,} at most")
    return Column(label, axis, values if values.ndim == 2 else values[:, None], dtype, values.ndim)


@dataclass
class Dataset:
    entries: dict[str, Column | tuple[Column, ...] | float]
    dtype: str
    subsets: dict[Rows, Index] = field(default_factory=dict)
    """If given, the rows of each axis that belong to the set."""
    shards: dict[Rows, Shards] = field(default_factory=dict)
    """If given, how many rows of each axis every rank has."""

    def __post_init__(self) -> None:
        self.columns: list[Column] = []
        self.numbers: dict[str, float] = {}
        self.lengths: dict[Rows, int] = {}
        for name, entry in self.entries.items():
            if isinstance(entry, float):
                self.numbers[f"number/{name}"] = entry
                continue
            first, *others = group = (entry,) if isinstance(entry, Column) else entry
            for other in others:
                if len(other.values) != len(first.values):
                    raise ValueError(
                        f"{first.label} has {len(first.values)} rows, "
                        f"but {other.label} has {len(other.values)}"
                    )
            self.columns += group
            rows: Array = self.subsets.get(first.axis, first.values)
            self.lengths[first.axis] = len(rows)

    @classmethod
    def of(cls, data: object, dtype: str) -> Dataset:
        """From a dict of numbers, arrays, and tuples of arrays that share their rows."""
        if not isinstance(data, Mapping) or not all(isinstance(name, str) for name in data):
            raise TypeError(
                f"an objective's data must be a dict with names as keys, not {type(data).__name__}"
            )
        entries = {name: _entry(name, value, dtype) for name, value in data.items()}
        dataset = cls(entries, dtype)
        for each in dataset.columns:
            if type(each.values) is np.ndarray:
                each.require_finite()
                continue
            with dispatch.beside(each.values):
                each.require_finite()
        return dataset

    def placeholders(self) -> dict[str, Any]:
        """The data as a recorded function receives it."""
        return {name: self._recorded(name, entry) for name, entry in self.entries.items()}

    def _recorded(self, name: str, entry: Column | tuple[Column, ...] | float) -> Any:
        if isinstance(entry, float):
            return placeholder(f"number/{name}", (), self.dtype)
        if not isinstance(entry, Column):
            return tuple(self._recorded(name, each) for each in entry)
        shape = entry.axis, entry.values.shape[1]
        return placeholder(entry.name, shape[: entry.ndim], entry.dtype)

    @property
    def totals(self) -> dict[Rows, int]:
        """The rows of all ranks."""
        return self.lengths | {axis: sum(each.lengths) for axis, each in self.shards.items()}

    @property
    def longest(self) -> Rows | None:
        totals = self.totals
        return max(totals, key=totals.__getitem__, default=None)

    def part(self, axis: Rows, start: int, stop: int) -> Part:
        """This rank's share of a stretch of all ranks' rows."""
        return self.shards.get(axis, Shards((self.lengths[axis],))).part(start, stop)

    def restricted(self, subsets: dict[Rows, Index]) -> Dataset:
        return replace(self, subsets=subsets, shards={})

    def chosen(self, rows: Any) -> Dataset:
        """With only these rows, given as positions or as a mask. Nothing is copied."""
        if len(self.lengths) != 1:
            raise ValueError("rows= needs data whose arrays all share their rows")
        ((axis, length),) = self.lengths.items()
        index = host_array(rows, "rows")
        if index.dtype == bool and index.shape == (length,):
            index = np.flatnonzero(index)
        if not index.size:
            raise ValueError("rows= chooses no rows")
        if index.dtype.kind not in "iu" or index.ndim != 1:
            raise ValueError(
                f"rows must be whole positions or a mask of {length} truth values, "
                f"not {index.dtype} of shape {index.shape}"
            )
        if index.min() < 0 or index.max() >= length:
            raise ValueError(
                f"rows must lie from 0 to {length - 1}, not {index.min()} to {index.max()}"
            )
        return self.restricted({axis: index.astype(np.int64, copy=False)})

    def arrays(self, place: Place, rows: Mapping[Rows, slice]) -> dict[str, Array]:
        """These rows of the columns, and the numbers, as a program takes them."""
        arrays = {n: place.put(np.full((1, 1), v, self.dtype)) for n, v in self.numbers.items()}
        for each in self.columns:
            own = rows[each.axis]
            picked = self.subsets[each.axis][own] if each.axis in self.subsets else own
            with dispatch.beside(each.values):
                arrays[each.name] = converted(each.values[picked], place, each.dtype)
        return arrays

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.numbers, self.lengths)).encode())
        for index in self.subsets.values():
            digest.update(index.tobytes())
        for each in self.columns:
            for _, piece in each.pieces():
                digest.update(converted(piece, CPU, each.dtype).data)
        return digest.hexdigest()


def _entry(name: str, value: Any, dtype: str) -> Column | tuple[Column, ...] | float:
    def read(array: Array, label: str) -> Column:
        kind = {"f": dtype, "b": "bool"}.get(array.dtype.kind, "int64")
        return column(array, label, Rows(name), kind)

    label = f"data[{name!r}]"
    if isinstance(value, tuple) and value:
        labels = [f"{label}[{i}]" for i in range(len(value))]
        return tuple(read(numbers_of(v, at), at) for v, at in zip(value, labels, strict=True))
    array = numbers_of(value, label)
    if array.ndim:
        return read(array, label)
    if not math.isfinite(array):
        raise ValueError(f"{label} is {array}, but training needs finite numbers")
    return float(array)
