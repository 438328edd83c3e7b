"""From a table's columns to one matrix: scaled numbers, then flags for gaps, then category ids."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.backends.locks import cached_property
from mlpcore.estimators import cells, features
from mlpcore.estimators.cells import Floats, Kind, Values
from mlpcore.estimators.features import LARGEST, PARTS, Category, Number, Treatment
from mlpcore.estimators.tables import Table, read_table, row_as_frame

_PIECE_VALUES = 1 << 19
_PARTS_OF = {"number": ["value"], "date": list(PARTS), "category": []}


@dataclass
class Preparation:
    names: list[str] | None
    kinds: list[Kind]
    numbers: list[Number]
    categories: list[Category]

    @classmethod
    def learn(cls, table: Table, treatment: Treatment) -> Preparation:
        if table.is_sparse:
            return cls(None, ["number"] * table.width, features.learn_sparse(table, treatment), [])
        learned = cls(table.names, [], [], [])
        for source in range(table.width):
            values = table.column(source)
            kind = "category" if table.is_category(source) else cells.kind_of(values)
            learned.kinds.append(kind)
            if kind == "category":
                if not table.is_category(source):
                    features.warn_if_mostly_numbers(values, table.label(source))
                learned.categories.append(features.learn_category(source, values, treatment))
                continue
            column = cells.checked(kind, values, table.label(source))
            own = replace(treatment, scaled=True) if kind == "date" else treatment
            for part in _PARTS_OF[kind]:
                learned.numbers.append(features.learn_number(source, part, column, own))
        return learned

    def to_json(self) -> dict[str, Any]:
        """Defaults are left out: a sparse table may have very many columns."""
        usual = vars(Number(-1))
        return {
            "names": self.names,
            "kinds": self.kinds,
            "numbers": [{k: v for k, v in vars(n).items() if v != usual[k]} for n in self.numbers],
            "categories": [[category.source, category.levels] for category in self.categories],
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Preparation:
        numbers = [Number(**number) for number in saved["numbers"]]
        categories = [Category(*category) for category in saved["categories"]]
        loaded = cls(saved["names"], saved["kinds"], numbers, categories)
        loaded._check()
        return loaded

    def _check(self) -> None:
        """Refuse what `learn` cannot have made."""
        kinds = list(enumerate(self.kinds))
        parts = [(source, part) for source, kind in kinds for part in _PARTS_OF[kind]]
        categorical = [source for source, kind in kinds if kind == "category"]
        if [(n.source, n.part) for n in self.numbers] != parts or not kinds:
            raise ValueError("its numbers do not match its columns")
        if [category.source for category in self.categories] != categorical:
            raise ValueError("its categories do not match its columns")
        if self.names is not None and not len(self.names) == len(set(self.names)) == len(kinds):
            raise ValueError("its column names do not match its columns")
        center, scale, fill = self._scaling
        if not (np.isfinite([center, fill]).all() and (scale > 0).all()):
            raise ValueError("its columns' scales are not positive numbers")
        marks = [mark for number in self.numbers for mark in number.knots + number.common]
        if not (np.abs(marks) <= np.finfo(np.float32).max).all():
            raise ValueError("its columns' quantiles or recurring values are out of range")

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

    @cached_property
    def width(self) -> int:
        return len(self.numbers) + len(self.flagged) + len(self.id_counts)

    @cached_property
    def _scaling(self) -> tuple[Floats, ...]:
        names = "center", "scale", "fill"
        return tuple(np.array([getattr(n, name) for n in self.numbers], float) for name in names)

    @cached_property
    def _sources(self) -> Values:
        return np.array([number.source for number in self.numbers], np.intp)

    @cached_property
    def _has_dates(self) -> bool:
        return "date" in self.kinds

    @cached_property
    def _keeps_zeros(self) -> bool:
        return self.width == len(self.numbers) == len(self.kinds) and not self._scaling[0].any()

    def read(self, x: Any, owner: str) -> Table:
        """A table to predict on, with its columns in the order of the one that was learned."""
        x = row_as_frame(x, len(self.kinds))
        table = read_table(x, object if self.categories or self._has_dates else float)
        if self.names is None or table.names is None or table.names == self.names:
            if table.width != len(self.kinds):
                raise ValueError(
                    f"X has {table.width} features, but {owner} is expecting "
                    f"{len(self.kinds)} features as input"
                )
            return table
        found, known = {name: i for i, name in enumerate(table.names)}, set(self.names)
        problems = []
        if missing := [name for name in self.names if name not in found]:
            problems.append(f"lacks the columns {missing}")
        if extra := [name for name in found if name not in known]:
            problems.append(f"has the columns {extra}, unseen in fit")
        if problems:
            raise ValueError(f"X {' and '.join(problems)}")
        return table.reordered([found[name] for name in self.names], self.names)

    @cached_property
    def piece_rows(self) -> int:
        """Tables are converted so many rows at a time, to keep memory near their own size."""
        return max(1, _PIECE_VALUES // self.width)

    def transform(self, table: Table) -> Values:
        result = np.empty((table.rows, self.width), np.float32)
        for piece in table.pieces(self.piece_rows):
            self._write(table, piece, result[piece])
        return result

    def transform_piece(self, table: Table, piece: slice) -> Values:
        result = np.empty((piece.stop - piece.start, self.width), np.float32)
        self._write(table, piece, result)
        return result

    def _write(self, table: Table, piece: slice, out: Values) -> None:
        block: Any = None if table.matrix is None else table.matrix[piece]
        if table.is_sparse:
            if self._keeps_zeros and np.isfinite(block.data).all():
                self._write_sparse(block, out)
                return
            block = block.toarray()

        def column(source: int) -> Values:
            return table.read(source, piece) if block is None else block[:, source]

        if block is None or self._has_dates:
            raw = self._by_column(column, len(out))
        else:
            raw = cells.numbers(block[:, self._sources] if self.categories else block)
        gaps, count = None, len(self.numbers)
        if not np.isfinite(raw).all():
            for source in self._sources[np.isinf(raw).any(axis=0)].tolist():
                cells.checked(self.kinds[source], table.column(source), table.label(source))
            gaps = np.isnan(raw)
        out[:, :count] = self.scaled(np, raw, gaps)
        first_id = count + len(self.flagged)
        out[:, count:first_id] = 0 if gaps is None else gaps[:, self.flagged]
        for at, position in enumerate(self.spiked, first_id):
            out[:, at] = self.numbers[position].ids_of(raw[:, position])
        for at, category in enumerate(self.categories, first_id + len(self.spiked)):
            out[:, at] = category.ids_of(column(category.source))

    def _write_sparse(self, block: Any, out: Values) -> None:
        """Only the stored values are scaled."""
        with np.errstate(over="ignore"):
            scaled = (block.data / self._scaling[1][block.indices]).clip(-LARGEST, LARGEST)
        parts = scaled.astype(out.dtype), block.indices, block.indptr
        type(block)(parts, shape=block.shape).toarray(out=out)

    def _by_column(self, column: Callable[[int], Values], rows: int) -> Floats:
        raw, values = np.empty((len(self.numbers), rows)), np.empty(0)
        with np.errstate(invalid="ignore"):  # the parts of a date that could not be read
            for position, number in enumerate(self.numbers):
                if number.part == "value":
                    values = cells.read(self.kinds[number.source], column(number.source))
                raw[position] = PARTS[number.part](values)
        return raw.T

    def scaled(self, xp: Namespace, raw: Array, gaps: Array | None) -> Array:
        center, scale, fill = self._scaling
        with np.errstate(over="ignore"):
            scaled = (raw - center) / scale
        scaled = xp.maximum(xp.minimum(scaled, LARGEST), -LARGEST)
        return scaled if gaps is None else xp.where(gaps, fill, scaled)
