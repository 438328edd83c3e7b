"""Users' tables, in whatever form they come, as columns of NumPy arrays."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from mlpcore.backends import dispatch

Kind = Literal["number", "category", "date"]
Values = NDArray[Any]
_NUMBERS = Real, np.bool_, Decimal
_DATES = datetime.date, np.datetime64
_EPOCH = datetime.datetime(1970, 1, 1)
_FEW_ROWS = 64


@dataclass
class Table:
    rows: int
    width: int
    names: list[str] | None
    column: Callable[[int], Values]
    matrix: Any = None
    """All of it, if it is one numeric array or sparse matrix."""
    is_category: Callable[[int], bool] = lambda position: False
    """Whether the source calls a column categorical, whatever its values are."""

    def label(self, position: int) -> str:
        return f"column {position if self.names is None else self.names[position]!r}"


def read_table(x: Any, has_dates: bool = True) -> Table:
    if type(x) is np.ndarray:
        return _from_array(x)
    if scipy.sparse.issparse(x):
        return _from_sparse(x)
    if isinstance(x, Mapping):
        single = all(np.ndim(value) == 0 for value in x.values())
        return _from_records([x]) if single else _from_columns(x)
    if isinstance(x, Sequence) and x and isinstance(x[0], Mapping):
        return _from_records(x)
    if isinstance(frame := nw.from_native(x, pass_through=True), nw.DataFrame):
        return _from_frame(x, frame, has_dates)
    if isinstance(x, np.ma.MaskedArray):
        return _from_array(np.ma.filled(x.astype(object), np.nan))
    # As objects, the numbers of a list that also has text stay numbers.
    return _from_array(np.array(x, object) if isinstance(x, Sequence) else dispatch.to_host(x))


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must have a row for each example, all of one length, not shape {shape}. "
            "Reshape your data: X.reshape(-1, 1) for one feature, X.reshape(1, -1) for one example"
        )
    if 0 in shape:
        lack = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(f"X has 0 {lack} (shape={shape}) while a minimum of 1 is required.")


def _from_array(x: Values, names: list[str] | None = None) -> Table:
    _check_shape(x.shape)
    if x.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real numbers, text or dates")

    def column(position: int) -> Values:
        values = x[:, position]
        try:  # an array of text is what NumPy makes of a table with any text in it
            return values.astype(float) if values.dtype.kind in "US" else values
        except ValueError:
            return values

    return Table(x.shape[0], x.shape[1], names, column, x if x.dtype.kind in "fiub" else None)


def _from_sparse(x: Any) -> Table:
    _check_shape(x.shape)
    rows = scipy.sparse.csr_array(x)
    return Table(
        x.shape[0], x.shape[1], None, lambda position: rows[:, [position]].toarray()[:, 0], rows
    )


def _from_columns(columns: Mapping[Any, Any]) -> Table:
    arrays = [
        np.array(v, object) if isinstance(v, list) else np.asarray(v) for v in columns.values()
    ]
    if len(shapes := {array.shape for array in arrays}) != 1:
        raise ValueError(f"the columns of X must have one length, not the shapes {sorted(shapes)}")
    _check_shape((*arrays[0].shape, len(arrays)))
    return Table(len(arrays[0]), len(arrays), list(map(str, columns)), arrays.__getitem__)


def _from_records(records: Sequence[Mapping[Any, Any]]) -> Table:
    keys = list({key: None for record in records for key in record})
    _check_shape((len(records), len(keys)))

    def column(position: int) -> Values:
        return np.fromiter((record.get(keys[position]) for record in records), object, len(records))

    return Table(len(records), len(keys), list(map(str, keys)), column)


def _from_frame(native: Any, frame: nw.DataFrame[Any], has_dates: bool) -> Table:
    keys = frame.columns
    names = list(keys) if all(isinstance(key, str) for key in keys) else None
    if not has_dates and len(frame) <= _FEW_ROWS and frame.implementation.is_pandas():
        return _from_array(native.to_numpy(), names)  # far quicker than column by column
    _check_shape(frame.shape)

    def column(position: int) -> Values:
        series = frame.get_column(keys[position])
        if isinstance(series.dtype, nw.Datetime) and series.dtype.time_zone:
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return np.asarray(series.to_numpy())

    def is_category(position: int) -> bool:
        return frame.get_column(keys[position]).dtype in (nw.Categorical, nw.Enum)

    return Table(*frame.shape, names, column, is_category=is_category)


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or value != value


def kind_of(values: Values) -> Kind:
    if values.dtype.kind != "O":
        return (
            "number"
            if values.dtype.kind in "fiubmc"
            else "date"
            if values.dtype.kind == "M"
            else "category"
        )
    types = {type(value) for value in values if not is_missing(value)}
    if all(issubclass(each, (*_NUMBERS, datetime.timedelta)) for each in types):
        return "number"
    return "date" if all(issubclass(each, _DATES) for each in types) else "category"


def numbers(values: Values, label: str) -> NDArray[np.float64]:
    """A column as float64, with NaN for what is missing. Durations are in seconds."""

    def one(value: Any) -> float:
        if isinstance(value, _NUMBERS):
            return float(value)
        if is_missing(value):
            return np.nan
        if isinstance(value, datetime.timedelta):
            return value.total_seconds()
        raise ValueError(f"{label} must hold real numbers, but has {value!r:.60}")

    if values.dtype.kind == "m":
        return np.asarray(values / np.timedelta64(1, "s"))
    plain = values.dtype.kind in "fiub"
    floats = values.astype(float) if plain else np.fromiter(map(one, values), float, len(values))
    if (infinite := np.isinf(floats)).any():
        raise ValueError(
            f"{label} has infinity in row {infinite.argmax()}: for a missing value use NaN"
        )
    return floats


def days(values: Values, label: str) -> NDArray[np.float64]:
    """A column of dates, or of ISO text, as days since 1970 in UTC."""

    def one(value: Any) -> Any:
        if is_missing(value):
            return None
        try:
            value = datetime.datetime.fromisoformat(value) if isinstance(value, str) else value
        except ValueError:
            value = repr(value)
        if not isinstance(value, _DATES):
            raise ValueError(f"{label} must hold dates, but has {value!s:.60}")
        if isinstance(value, datetime.datetime) and value.tzinfo:
            return value.astimezone(datetime.UTC).replace(tzinfo=None)
        return value

    moments = values if values.dtype.kind == "M" else np.array([*map(one, values)], "M8[us]")
    return np.asarray((moments.astype("M8[us]") - np.datetime64(_EPOCH)) / np.timedelta64(1, "D"))


def level(value: Any) -> str | None:
    """A category's name. 1, 1.0 and "1" are the same, since a gap turns integers into floats."""
    if type(value) is str:
        return value
    if is_missing(value):
        return None
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole else value)
