"""The boundary where users' data becomes arrays of real numbers, or an error that says why not."""

import math
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpcore.backends import dispatch
from mlpcore.backends.dispatch import CPU, Array, Place


def real_array(x: Any, name: str) -> Array:
    """`x` itself if it is an array of real numbers in any library, else a NumPy array."""
    if type(x) is np.ndarray and x.dtype.kind in "fiub":
        return x
    if getattr(x, "requires_grad", False) is True:
        raise TypeError(
            f"{name} requires gradients, which would not flow through mlpcore: pass {name}.detach()"
        )
    if hasattr(type(x), "toarray"):
        raise TypeError(f"{name} is a sparse matrix: pass {name}.toarray()")
    if dispatch.is_foreign(x):
        if isinstance(x.dtype, np.dtype) and x.dtype.char in "fdil":
            return x  # naming a NumPy dtype takes as long as a small call on a card
        if "complex" in (dtype := str(x.dtype)):
            raise TypeError(f"{name} must hold real numbers, not {dtype}")
        if "float16" not in dtype:
            return x
        place = dispatch.place_of(x)
        with place.current():  # NumPy has no bfloat16
            return place.xp.astype(x, place.xp.float32)
    if isinstance(x, np.ndarray) and np.any(getattr(x, "mask", False)):
        raise ValueError(f"{name} has masked values: fill them with {name}.filled(value)")
    # Asked of the type, since a pandas frame shows its columns as attributes.
    for column, kind in x.collect_schema().items() if hasattr(type(x), "collect_schema") else ():
        if kind.is_temporal():  # Polars would turn these into numbers without a word
            raise TypeError(f"{name} must hold real numbers, but column {column!r} holds {kind}")
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length ({error})") from None
    if array.dtype == object:
        return _from_objects(array, name, getattr(x, "columns", None))
    if array.dtype.kind not in "fiub":
        found = {"c": "complex numbers", "U": "text", "S": "text", "T": "text"}.get(
            array.dtype.kind
        )
        raise TypeError(f"{name} must hold real numbers, not {found or array.dtype}")
    return array


def _from_objects(array: NDArray[Any], name: str, columns: Any) -> NDArray[np.float64]:
    """Mixed data frames come as objects. A missing value is NaN; text is never parsed."""
    kinds = set(map(type, array.flat))
    missing = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType") and array.ndim}
    wrong = {kind for kind in kinds - missing if not issubclass(kind, Real | np.bool_ | Decimal)}
    if wrong:
        index = next(i for i in np.ndindex(array.shape) if type(array[i]) in wrong)
        where = (
            f"column {columns[index[-1]]!r}"
            if columns is not None
            else f"{name}{list(index) or ''}"
        )
        found = "the text " if isinstance(array[index], str) else ""
        raise TypeError(
            f"{name} must hold real numbers, but {where} is {found}{array[index]!r:.60}"
        )
    try:
        if missing:
            numbers = [math.nan if type(item) in missing else item for item in array.flat]
            return np.array(numbers, np.float64).reshape(array.shape)
        return array.astype(np.float64)
    except OverflowError:
        raise ValueError(f"{name} has values too large for any float: scale them") from None


def host_array(x: Any, name: str) -> NDArray[Any]:
    return dispatch.to_host(real_array(x, name))


def converted(x: Array, place: Place, dtype: str, name: str = "x") -> Array:
    """`x` at `place`, contiguous and in `dtype`, with no copy if it is so already."""
    if place is not CPU and dispatch.card_of(x) == place.name:
        if (x := place.put(x)).dtype == dtype:
            return x
        with place.current():
            return place.xp.astype(x, getattr(place.xp, dtype))
    host = dispatch.to_host(x)
    if not (host.dtype == dtype and host.flags.c_contiguous and host.flags.aligned):
        try:
            with np.errstate(over="raise"):
                host = host.astype(dtype, order="C")
        except FloatingPointError:
            raise ValueError(
                f'{name} has values too large for {dtype}: scale them, or use dtype="float64"'
            ) from None
    # An equal dtype, as after pickling, need not be the very object that native code looks for.
    return place.put(host if host.dtype is np.dtype(dtype) else host.view(dtype))


def check_width(shape: tuple[int, ...], width: int, name: str = "x") -> None:
    if shape[-1:] != (width,):
        hint = ""
        if width == 1 and len(shape) == 1:
            hint = f"; for {shape[0]} examples of one feature, pass {name}[:, None]"
        elif len(shape) == 2 and shape[0] == width:
            hint = f"; examples go in rows, so try {name}.T"
        elif len(shape) > 2 and math.prod(shape[1:]) == width:
            hint = f"; flatten each example with {name}.reshape(len({name}), -1)"
        raise ValueError(
            f"{name} has shape {shape}, but the network takes {width} features "
            f"on the last axis{hint}"
        )


def as_rows(x: Array, width: int, name: str = "x") -> Array:
    """An array whose last axis is `width` long, as a matrix."""
    check_width(shape := tuple(x.shape), width, name)
    if len(shape) == 2:
        return x
    return dispatch.place_of(x).xp.reshape(x, (math.prod(shape[:-1]), width))
