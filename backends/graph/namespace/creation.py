"""Making arrays, and changing their dtype."""

import functools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Axis, Rows
from mlpcore.backends.graph.recorded import (
    Recorded,
    RecordingError,
    lift,
    matrix_shape,
)

__all__ = [
    "arange", "asarray", "astype", "broadcast_to", "eye", "full", "full_like", "linspace", "ones",
    "ones_like", "zeros", "zeros_like",
]  # fmt: skip


@functools.cache
def _name(dtype: Any) -> str:
    name: str = np.dtype(dtype).name
    if name not in prim.DTYPES:
        raise RecordingError(f"dtype {name} cannot be recorded: use one of {prim.DTYPES}")
    return name


def asarray(value: Any, dtype: Any = None, device: None = None, copy: Any = None) -> Recorded:
    return lift(value, None if dtype is None else _name(dtype))


def astype(x: Recorded, dtype: Any, copy: Any = True) -> Recorded:
    return lift(x, _name(dtype))


def arange(*bounds: Any, dtype: Any = None, device: None = None) -> Recorded:
    if len(bounds) == 1 and isinstance(bounds[0], Rows):
        return astype(Recorded(prim.row_index(bounds[0]), 1), dtype or "int64")
    return asarray(np.arange(*bounds), dtype)


def linspace(*bounds: Any, dtype: Any = None, device: None = None, **options: Any) -> Recorded:
    return asarray(np.linspace(*bounds, **options), dtype)


def eye(*shape: int, k: int = 0, dtype: Any = None, device: None = None) -> Recorded:
    return asarray(np.eye(shape[0], shape[-1], k), dtype)


def broadcast_to(x: Recorded, shape: Axis | Sequence[Axis]) -> Recorded:
    x, shape = lift(x), tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if len(shape) == 2 and x.ndim == 1:
        x = x[None, :]
    return Recorded(prim.broadcast(x.node, matrix_shape(shape)), len(shape))


def full(shape: Any, fill_value: Any, dtype: Any = None, device: None = None) -> Recorded:
    return broadcast_to(asarray(fill_value, dtype), shape)


def full_like(x: Recorded, fill_value: Any, dtype: Any = None, device: None = None) -> Recorded:
    return full(x.shape, fill_value, dtype or x.dtype)


zeros, ones = partial(full, fill_value=0.0), partial(full, fill_value=1.0)
zeros_like, ones_like = partial(full_like, fill_value=0), partial(full_like, fill_value=1)
