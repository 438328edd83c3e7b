"""Reading the values in a table's cells as numbers, dates or the names of categories.

Among numbers and dates, NaN stands for a missing value and infinity for one that cannot be read.
"""

import datetime
import math
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Kind = Literal["number", "category", "date"]
Values = NDArray[Any]
Floats = NDArray[np.float64]
_NUMBERS = Real, np.bool_, Decimal
_DATES = datetime.date, np.datetime64
_EPOCH = np.datetime64("1970-01-01", "us")


def is_missing(value: Any) -> bool:
    # pandas' NA refuses to be compared, and pandas need not be installed.
    if value is None or type(value).__name__ == "NAType":
        return True
    differs = value != value
    return differs is True or differs is np.True_


def kind_of(values: Values) -> Kind:
    if values.dtype.kind in "fiubm":
        return "number"
    if values.dtype.kind == "M":
        return "date"
    if values.dtype.kind in "US":  # what NumPy makes of a whole table with any text in it
        return "category" if np.isinf(numbers(np.unique(values))).any() else "number"
    filled = (value for value in values if not (isinstance(value, str) and not value))
    types = {type(value) for value in filled if not is_missing(value)}
    if all(issubclass(each, (*_NUMBERS, datetime.timedelta)) for each in types):
        return "number"
    return "date" if all(issubclass(each, _DATES) for each in types) else "category"


def read(kind: Kind, values: Values) -> Floats:
    return days(values) if kind == "date" else numbers(values)


def checked(kind: Kind, values: Values, label: str) -> Floats:
    """A whole column of numbers or dates, or an error that names it."""
    floats = read(kind, values)
    if (unread := np.isinf(floats)).any():
        row = int(unread.argmax())
        value = values[row : row + 1].tolist()[0]
        problem = "infinity" if isinstance(value, float) and math.isinf(value) else f"{value!r:.60}"
        raise ValueError(f"{label} must hold finite {kind}s, but has {problem} in row {row}")
    return floats


def numbers(values: Values) -> Floats:
    """Durations are in seconds."""
    if values.dtype.kind in "fiub":
        return values.astype(float, copy=False)
    if values.dtype.kind == "m":
        return np.asarray(values / np.timedelta64(1, "s"))
    return np.fromiter(map(_number, values.flat), float, values.size).reshape(values.shape)


def _number(value: Any) -> float:
    if type(value) is float:
        return value
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return float(np.timedelta64(value) / np.timedelta64(1, "s"))
    if isinstance(value, (int, str, bytes, *_NUMBERS)):
        try:
            return math.nan if value == "" else float(value)
        except (ValueError, OverflowError):
            return math.inf
    return math.nan if is_missing(value) else math.inf


def days(values: Values) -> Floats:
    """Dates, or their ISO text, as days since 1970 in UTC."""
    if values.dtype.kind == "M":
        return np.asarray((values.astype("M8[us]") - _EPOCH) / np.timedelta64(1, "D"))
    return np.fromiter(map(_day, values), float, len(values))


def _day(value: Any) -> float:
    if is_missing(value) or (isinstance(value, str) and not value):
        return math.nan
    if isinstance(value, str):
        try:
            value = datetime.datetime.fromisoformat(value)
        except ValueError:
            return math.inf
    if not isinstance(value, _DATES):
        return math.inf
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return float((np.datetime64(value, "us") - _EPOCH) / np.timedelta64(1, "D"))


def levels(values: Values) -> list[str | None]:
    """The name of each value as a category."""
    if values.dtype.kind in "mM":  # in nanoseconds they would be listed as integers
        values = values.astype(f"{values.dtype.kind}8[us]")
    return [value if type(value) is str else _level(value) for value in values.tolist()]


def _level(value: Any) -> str | None:
    """1, 1.0 and "1" are the same, since a gap turns integers into floats."""
    if is_missing(value):
        return None
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole else value)
