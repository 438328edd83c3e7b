"""The source's tensors have any shape. Ours are matrices: some last axes make up one row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from mlpcore.importing.steps import Step, Weight
from mlpcore.layers import WIDEST

MOST_AXES = 8
FREE = WIDEST + 7
"""Stands for a length that is left open. No row is so wide, so it cannot pass for features."""
Shape = tuple[int, ...]
_NO_ARITHMETIC = "it computes with the number of rows, and a row's output may not"


@dataclass(frozen=True)
class Count:
    """An open length, as the source's code sees it: good for shapes, and for no arithmetic."""

    length: int

    def __mul__(self, other: Any) -> "Count":
        if not isinstance(other, Count | Integral) or abs(self.length) > FREE**MOST_AXES:
            raise ValueError(_NO_ARITHMETIC)
        return Count(self.length * length_of(other))

    __rmul__ = __mul__

    def __float__(self) -> float:
        raise ValueError(_NO_ARITHMETIC)


def length_of(size: Any) -> int:
    return size.length if isinstance(size, Count) else int(size.__index__())


@dataclass(frozen=True)
class Tensor:
    """A value that depends on the input."""

    step: Step
    shape: Shape

    @property
    def rows(self) -> int:
        return math.prod(self.shape) // self.step.width

    def sizes(self) -> list[int | Count]:
        return [Count(n) if n > WIDEST else n for n in self.shape]


def array_of(constant: Any) -> Any:
    if isinstance(constant, Tensor):
        raise ValueError("a weight or setting of it depends on the input")
    return constant.array if isinstance(constant, Weight) else np.asarray(constant)


def numbers_of(constant: Any) -> Any:
    """Its array, which must hold no `Count`."""
    array = array_of(constant)
    return array.astype(float) if array.dtype == object else array


def shape_of(value: Any) -> Shape:
    return value.shape if isinstance(value, Tensor) else tuple(array_of(value).shape)


def shown(shape: Sequence[int]) -> str:
    return f"({', '.join('rows' if n > WIDEST else str(n) for n in shape[:MOST_AXES])})"


def require_few_axes(count: int) -> None:
    if count > MOST_AXES:
        raise ValueError(f"a tensor may have {MOST_AXES} axes at most")


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return int(axis) % rank


def first_feature_axis(shape: Shape, width: int) -> int:
    for axis in range(len(shape), -1, -1):
        if math.prod(shape[axis:]) == width:
            return axis
    raise ValueError(f"shape {shown(shape)} would mix or split rows of {width} features")


def require_features(x: Any, axes: Sequence[int]) -> set[int]:
    """Refuse axes that are not exactly those of a row. Axes of length 1 do not count."""
    if not isinstance(x, Tensor):
        raise ValueError("its first operand does not depend on the input")
    chosen = {axis_of(axis, len(x.shape)) for axis in axes}
    first = first_feature_axis(x.shape, x.step.width)
    if any((axis in chosen) != (axis >= first) for axis, n in enumerate(x.shape) if n > 1):
        raise ValueError(
            f"it works along axes {sorted(chosen)} of shape {shown(x.shape)}, "
            f"not along the {x.step.width} features of each row"
        )
    return chosen


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def broadcast(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    lengths = [set(each) - {1} for each in zip(*(padded(s, rank) for s in shapes), strict=True)]
    if rank > MOST_AXES or any(len(each) > 1 for each in lengths):
        raise ValueError(f"shapes {' and '.join(map(shown, shapes))} do not fit together")
    return tuple(max(each, default=1) for each in lengths)


def reshape(x: Any, sizes: Sequence[Any]) -> Any:
    require_few_axes(len(sizes))
    shape, total = [length_of(size) for size in sizes], math.prod(shape_of(x))
    if shape.count(-1) == 1 and 0 not in shape:
        shape[shape.index(-1)] = total // -math.prod(shape)
    if math.prod(shape) != total or min(shape, default=0) < 0:
        raise ValueError(f"shape {shown(shape_of(x))} cannot become {shown(shape)} for every batch")
    if not isinstance(x, Tensor):
        return array_of(x).reshape(shape)
    return replace(x, shape=tuple(shape))


def squeeze(x: Any, axes: Sequence[int] | None = None) -> Any:
    """Without those of `axes` that have length 1."""
    shape = shape_of(x)
    chosen = range(len(shape)) if axes is None else {axis_of(a, len(shape)) for a in axes}
    return reshape(x, [n for axis, n in enumerate(shape) if n != 1 or axis not in chosen])


def unsqueeze(x: Any, axes: Sequence[int]) -> Any:
    shape = list(shape_of(x))
    for axis in sorted(axis_of(axis, len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape(x, shape)
