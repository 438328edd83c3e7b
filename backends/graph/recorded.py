"""The array that a function receives while it is being recorded."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.memo import Keyed, charge, remembered, remembered_operator
from mlpcore.backends.graph.nodes import Axis, Node, Rows, Shape


class RecordingError(TypeError):
    """A function did something that cannot be recorded."""


class UnknownOperationError(RecordingError, AttributeError):
    """A function asked for an operation that the recording namespace lacks."""


def _operator(op: str, swap: bool = False) -> Callable[[Recorded, Any], Recorded]:
    @remembered_operator
    def method(self: Recorded, other: Any) -> Recorded:
        return apply(op, other, self) if swap else apply(op, self, other)

    return method


def _function(name: str, swap: bool = False) -> Callable[[Recorded, Any], Any]:
    @remembered_operator
    def method(self: Recorded, other: Any) -> Any:
        function = getattr(self.__array_namespace__(), name)
        return function(other, self) if swap else function(self, other)

    return method


class Recorded(Keyed):
    """An array of up to two dimensions whose operations add nodes to a graph.

    Nodes always have two: a vector is one row, unless its length is a row count.
    """

    __array_priority__ = 1000
    device = None

    def __init__(self, node: Node, ndim: int = 2) -> None:
        self.node = node
        self.ndim = ndim
        self.memo_key = node, ndim

    @property
    def shape(self) -> tuple[Axis, ...]:
        if self.ndim == 2:
            return self.node.shape
        rows, width = self.node.shape
        return (width if rows == 1 else rows,) if self.ndim else ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.node.dtype)

    @property
    def T(self) -> Recorded:
        return Recorded(prim.transpose(self.node)) if self.ndim == 2 else self

    mT = T

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        from mlpcore.backends.graph import namespace

        return namespace

    @remembered
    def __getitem__(self, key: Any) -> Recorded:
        keys = list(key) if isinstance(key, tuple) else [key]
        left_out = self.ndim - sum(k is not None and k is not ... for k in keys)
        if left_out < 0:
            raise IndexError(f"too many indices for an array of shape {self.shape}")
        if sum(isinstance(k, list | tuple | np.ndarray) for k in keys) > 1:
            raise RecordingError(
                "indexing with two lists cannot be recorded: use xp.take_along_axis, "
                "or index one axis at a time"
            )
        at = next((i for i, k in enumerate(keys) if k is ...), len(keys))
        keys[at : at + 1] = [slice(None)] * left_out
        result, shape, axis = self, list[Axis](), 0
        for k in keys:
            if k is None:
                shape.append(1)
                continue
            result = select(result, axis, k)
            if isinstance(k, slice) or np.ndim(k):
                shape.append(result.shape[axis])
            axis += 1
        return with_shape(result.node, tuple(shape))

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swap=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swap=True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("bitwise_left_shift"), _operator("bitwise_right_shift")
    __rlshift__ = _operator("bitwise_left_shift", swap=True)
    __rrshift__ = _operator("bitwise_right_shift", swap=True)
    __pow__, __rpow__ = _function("pow"), _function("pow", swap=True)
    __mod__, __rmod__ = _function("remainder"), _function("remainder", swap=True)
    __floordiv__, __rfloordiv__ = _function("floor_divide"), _function("floor_divide", swap=True)
    __matmul__, __rmatmul__ = _function("matmul"), _function("matmul", swap=True)

    def __eq__(self, other: object) -> Recorded:  # type: ignore[override]
        return apply("equal", self, other)

    def __ne__(self, other: object) -> Recorded:  # type: ignore[override]
        return ~(self == other)

    def __neg__(self) -> Recorded:
        return apply("negative", self)

    def __pos__(self) -> Recorded:
        return self

    def __abs__(self) -> Recorded:
        return apply("abs", self)

    def __invert__(self) -> Recorded:
        return self ^ (~np.zeros((), self.dtype))

    def __bool__(self) -> NoReturn:
        raise RecordingError(
            "a Python `if`, `and`, `or`, `max` or `min` cannot test an array whose values are not "
            "known yet: use xp.where(condition, a, b), &, |, xp.maximum or xp.minimum"
        )

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise RecordingError(
            "a recorded array has no values to hand to NumPy or `math`: "
            "call the functions of `xp`, such as xp.exp(z)"
        )

    __float__ = __int__ = __index__ = __array__

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise RecordingError(
            "assigning to part of an array cannot be recorded: use xp.where or xp.concat"
        )

    def __len__(self) -> NoReturn:
        raise RecordingError("len() of an array cannot be recorded: use its .shape")

    def __iter__(self) -> NoReturn:
        raise RecordingError("a loop over an array cannot be recorded: index its columns, z[:, i]")

    def __getattr__(self, name: str) -> NoReturn:
        raise UnknownOperationError(
            f"a recorded array has no `.{name}`: use a function of `xp`, such as xp.sum(z, axis=1)"
        )

    def __repr__(self) -> str:
        return f"Recorded(shape={self.shape}, dtype={self.dtype})"


def matrix_shape(shape: tuple[Axis, ...]) -> Shape:
    """The two-dimensional form of a shape."""
    rows, width = (1, 1, *shape)[-2:]
    if len(shape) == 1 and isinstance(width, Rows):
        return width, 1
    if len(shape) > 2 or isinstance(width, Rows) or 0 in shape:
        raise RecordingError(
            f"shape {shape} cannot be recorded: arrays have at most two dimensions, "
            "rows first, and are not empty. Work on slices of the columns, such as z[:, ::2]"
        )
    return rows, width


def with_shape(node: Node, shape: tuple[Axis, ...]) -> Recorded:
    """`node` under a shape that differs from its own only by axes of length 1."""
    wanted = matrix_shape(shape)
    if wanted != node.shape and (1 not in node.shape or wanted != node.shape[::-1]):
        raise RecordingError(
            f"reshaping {node.shape} to {shape} cannot be recorded: "
            "work on slices of the columns, such as z[:, ::2], and join them with xp.concat"
        )
    return Recorded(node if wanted == node.shape else prim.transpose(node), len(shape))


@lru_cache(maxsize=1024)
def placeholder(name: str, shape: tuple[Axis, ...], dtype: str) -> Recorded:
    return Recorded(prim.input_(name, matrix_shape(shape), dtype), len(shape))


def select(x: Recorded, axis: int, key: Any) -> Recorded:
    """The part of `x` at fixed positions along an axis, which stays even if it has length 1."""
    length = x.shape[axis]
    if isinstance(key, slice) and key == slice(None):
        return x
    if isinstance(length, Rows) or isinstance(key, Recorded):
        raise RecordingError(
            "indexing that picks rows, or depends on the data, cannot be recorded: "
            "use xp.where, xp.take or xp.take_along_axis"
        )
    if isinstance(key, bool) or np.ndim(key) > 1:
        raise RecordingError("an index must be a whole number, a slice or a flat list")
    picked = np.atleast_1d(np.arange(length)[key]).tolist()
    if axis == x.ndim - 1:
        return Recorded(prim.columns(x.node, picked), x.ndim)
    return select(x.T, 1, picked).T


def lift(value: Any, dtype: str | None = None) -> Recorded:
    """A number, row count or host array as a recorded array."""
    if isinstance(value, Recorded):
        return Recorded(prim.astype(value.node, dtype or value.node.dtype), value.ndim)
    if isinstance(value, Rows):
        return Recorded(prim.row_count(value, dtype or "int64"), 0)
    if dtype is not None and isinstance(value, bool | int | float):
        return Recorded(prim.constant(value, dtype), 0)
    host = np.asarray(value, dtype)
    if host.dtype.kind not in "biuf":
        raise RecordingError(f"a value of dtype {host.dtype} cannot be recorded: use real numbers")
    if host.dtype.name not in prim.DTYPES:
        host = host.astype("float32" if host.dtype.kind == "f" else "int64")
    matrix_shape(host.shape)
    charge(host.nbytes)  # what is remembered from here on keeps this copy alive
    return Recorded(prim.array(np.atleast_2d(host).astype(host.dtype.name)), host.ndim)


def common_dtype(*operands: Any) -> str:
    """The widest dtype of the widest kind. Captured values never widen a recorded float."""
    recorded = [x.node.dtype for x in operands if isinstance(x, Recorded)]
    captured = [x for x in operands if not isinstance(x, Recorded)]
    kinds = {"i" if isinstance(x, Rows) else np.asarray(x).dtype.kind for x in captured}
    if kinds - set("biuf"):
        raise RecordingError("only real numbers can be recorded, not complex numbers or objects")
    dtype = max(recorded, key=prim.DTYPES.index, default="bool")
    if dtype == "int32" and "uint32" in recorded:
        dtype = "int64"
    if "f" in kinds and dtype not in prim.FLOATS:
        return "float64"
    return "int64" if dtype == "bool" and kinds - {"b"} else dtype


@remembered
def apply(op: str, *operands: Any) -> Recorded:
    """An elementwise primitive, with the promotion and broadcasting of the Array API."""
    condition = [lift(operands[0], "bool")] if op == "where" else []
    dtype = common_dtype(*operands[len(condition) :])
    if op in ("floor", "round") and dtype not in prim.FLOATS:
        return lift(operands[0])
    if op in prim.FLOAT_ONLY and dtype not in prim.FLOATS:
        dtype = "float64"
    if (op in prim.BITWISE and dtype in prim.FLOATS) or (op in prim.ARITHMETIC and dtype == "bool"):
        raise RecordingError(f"{op} is not defined on {dtype}: convert with xp.astype first")
    arrays = condition + [lift(x, dtype) for x in operands[len(condition) :]]
    ndim = max(x.ndim for x in arrays)
    if any(x.ndim == 1 and x.node.rows != 1 for x in arrays) and (
        ndim == 2 or any(x.node.width != 1 for x in arrays)
    ):
        raise ValueError(
            f"shapes {' and '.join(str(x.shape) for x in arrays)} would pair every row with every "
            "other: pass keepdims=True to the reduction, or add an axis with [:, None]"
        )
    return Recorded(prim.elementwise(op, *(x.node for x in arrays)), ndim)
