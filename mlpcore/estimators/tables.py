"""Users' tables, in whatever form they come, behind one interface."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse

from mlpcore.backends import dispatch
from mlpcore.estimators.cells import Values

# Up to this many rows, a frame is read far more quickly whole than column by column.
_FEW_ROWS = 16


@dataclass
class Table:
    rows: int
    width: int
    names: list[str] | None
    read: Callable[[int, slice], Values]
    """Some rows of the column at a position."""
    matrix: Any = None
    """All of it, if it is one array or sparse matrix."""
    is_category: Callable[[int], bool] = lambda position: False
    """Whether the source calls a column categorical, whatever its values are."""

    @property
    def is_sparse(self) -> bool:
        return not (self.matrix is None or isinstance(self.matrix, np.ndarray))

    def column(self, position: int) -> Values:
        return self.read(position, slice(None))

    def label(self, position: int) -> str:
        return f"column {position if self.names is None else self.names[position]!r}"

    def pieces(self, size: int) -> Iterator[slice]:
        return (slice(start, min(start + size, self.rows)) for start in range(0, self.rows, size))

    def reordered(self, order: list[int], names: list[str]) -> Table:
        if self.matrix is not None:
            return _from_array(self.matrix[:, order], names)
        return Table(self.rows, self.width, names, lambda i, rows: self.read(order[i], rows))


def read_table(x: Any, cell_type: type | None = None) -> Table:
    """Where the kinds of the columns are known, `cell_type` is one that holds them all."""
    if type(x) is np.ndarray:
        return _from_array(x)
    if scipy.sparse.issparse(x):  # first, since one of its formats is a dict
        return _from_sparse(x)
    if isinstance(x, Mapping):
        is_record = all(isinstance(v, str) or not hasattr(v, "__len__") for v in x.values())
        return _from_records([x]) if is_record else _from_columns(x)
    if isinstance(x, Sequence):
        # As objects, the numbers of a list that also has text stay numbers.
        has_records = len(x) and isinstance(x[0], Mapping)
        return _from_records(x) if has_records else _from_array(np.array(x, object))
    frame = nw.from_native(x, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame: collect it first")
    if isinstance(frame, nw.DataFrame):
        return _from_frame(frame, cell_type)
    if isinstance(x, np.ma.MaskedArray):
        return _from_array(np.ma.filled(x.astype(object), np.nan))
    return _from_array(dispatch.to_host(x))


def row_as_frame(x: Any, width: int) -> Any:
    """A pandas Series that is a row, such as `frame.iloc[0]`, as a frame. All else stays."""
    if not nw.dependencies.is_pandas_series(x):
        return x
    is_row = len(x) == width or all(isinstance(key, str) for key in x.index)
    return x.to_frame().T if is_row else x


def _check(shape: tuple[int, ...], dtype: Any = None) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must have a row for each example, all of one length, not shape {shape}. "
            "Reshape your data: X.reshape(-1, 1) for one feature, X.reshape(1, -1) for one example"
        )
    if 0 in shape:
        lack = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(f"X has 0 {lack} (shape={shape}) while a minimum of 1 is required.")
    if dtype is not None and dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real numbers, text or dates")


def _from_array(x: Values, names: list[str] | None = None) -> Table:
    _check(x.shape, x.dtype)
    return Table(x.shape[0], x.shape[1], names, lambda position, rows: x[rows, position], x)


def _from_sparse(x: Any) -> Table:
    _check(x.shape, x.dtype)
    by_row = scipy.sparse.csr_array(x)

    def read(position: int, rows: slice) -> Values:
        return np.asarray(by_row[rows][:, [position]].toarray()[:, 0])

    return Table(x.shape[0], x.shape[1], None, read, by_row)


def _as_column(values: Any) -> Values:
    """Text in a column of its own is meant as text, even if it is all digits."""
    column = np.array(values, object) if isinstance(values, Sequence) else np.asarray(values)
    return column.astype(object) if column.dtype.kind in "US" else column


def _from_columns(columns: Mapping[Any, Any]) -> Table:
    arrays = list(map(_as_column, columns.values()))
    if len(shapes := {array.shape for array in arrays}) != 1:
        raise ValueError(f"the columns of X must have one length, not the shapes {sorted(shapes)}")
    _check((*arrays[0].shape, len(arrays)))
    names = list(map(str, columns))
    return Table(len(arrays[0]), len(arrays), names, lambda position, rows: arrays[position][rows])


def _from_records(records: Sequence[Mapping[Any, Any]]) -> Table:
    if not all(isinstance(record, Mapping) for record in records):
        raise TypeError("X begins with a dict, so each of its rows must be one")
    keys = list({key: None for record in records for key in record})
    cells = np.fromiter((record.get(key) for record in records for key in keys), object)
    return _from_array(cells.reshape(len(records), len(keys)), list(map(str, keys)))


def _from_frame(frame: nw.DataFrame[Any], cell_type: type | None) -> Table:
    keys, shape = frame.columns, frame.shape
    names = list(keys) if all(isinstance(key, str) for key in keys) else None
    _check(shape)
    if cell_type is not None and shape[0] <= _FEW_ROWS:
        return _from_array(_cells_of(frame, cell_type), names)

    def read(position: int, rows: slice) -> Values:
        series = frame.get_column(keys[position])[rows]
        if isinstance(series.dtype, nw.Datetime) and series.dtype.time_zone:
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return _as_column(series.to_numpy())

    def is_category(position: int) -> bool:
        return frame.get_column(keys[position]).dtype in (nw.Categorical, nw.Enum)

    return Table(*shape, names, read, is_category=is_category)


def _cells_of(frame: nw.DataFrame[Any], cell_type: type) -> Values:
    if frame.implementation.is_pandas():
        # Left to choose, pandas would round the long integers of a category to floats.
        return np.asarray(frame.to_native().to_numpy(object if cell_type is object else None))
    return np.fromiter((cell for row in frame.rows() for cell in row), object).reshape(frame.shape)
