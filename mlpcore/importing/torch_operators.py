"""What each ATen operator means. Parameters are those of its schema, in their order."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlpcore.importing import shapes
from mlpcore.importing.builder import Builder
from mlpcore.importing.shapes import Tensor, shape_of
from mlpcore.importing.steps import ConversionError, Weight

_SAME = "relu", "sigmoid", "tanh", "silu", "mish", "selu", "leaky_relu", "log_sigmoid", "erf"
_MATH = "exp", "expm1", "log", "log1p", "sqrt", "reciprocal", "abs", "sin", "cos", "pow"
COMPARISONS = {
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
}
_ELEMENTWISE = {
    **{name: name for name in (*_SAME, *_MATH, "maximum", "minimum", "where")},
    **COMPARISONS,
    "neg": "negative",
    "mul": "multiply",
}
_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max"}
_ALIASES = {
    "clip": "clamp",
    "clamp_min": "clamp",
    "view": "reshape",
    "reshape_as": "view_as",
    "mm": "matmul",
    "concat": "cat",
    "concatenate": "cat",
    "multiply": "mul",
    "subtract": "sub",
    "divide": "div",
    "true_divide": "div",
    "negative": "neg",
    "split_with_sizes": "split",
    **dict.fromkeys(("to", "type_as", "contiguous", "clone"), "alias"),
}


def _refuse_dropping(p: float, train: bool) -> None:
    if train and p:
        raise ValueError("it drops values in eval mode too: pass it training=self.training")


@dataclass
class Operators:
    """A method with a public name, but for `find`, is that operator."""

    build: Builder
    dtype: str
    counters: dict[Weight, Any]
    """A BatchNorm's number of batches, by its running mean."""

    def find(self, name: str) -> Callable[..., Any]:
        name = _ALIASES.get(name, name)
        if name in _ELEMENTWISE:
            return functools.partial(self.build.elementwise, _ELEMENTWISE[name])
        if name in _REDUCTIONS:
            return functools.partial(self._reduce, _REDUCTIONS[name])
        if name.startswith("_") or name not in vars(Operators):
            raise ValueError("this operation is not supported")
        return getattr(self, name)  # type: ignore[no-any-return]

    # Products and norms

    def linear(self, x: Tensor, weight: Any, bias: Any = None) -> Any:
        return self.build.linear(x, weight, bias)

    def matmul(self, x: Tensor, weight: Any) -> Any:
        return self.build.linear(x, weight, transposed=True)

    def addmm(self, bias: Any, x: Tensor, weight: Any) -> Any:
        return self.add(self.matmul(x, weight), bias)

    def layer_norm(
        self,
        x: Tensor,
        shape: Sequence[int],
        gain: Any = None,
        shift: Any = None,
        eps: float = 1e-5,
        cudnn: bool = True,
    ) -> Any:
        return self.build.row_norm("layer_norm", x, -len(shape), eps, gain, shift)

    def rms_norm(self, x: Tensor, shape: Sequence[int], gain: Any = None, eps: Any = None) -> Any:
        eps = float(np.finfo(self.dtype).eps) if eps is None else eps
        return self.build.row_norm("rms_norm", x, -len(shape), eps, gain)

    def batch_norm(
        self,
        x: Tensor,
        gain: Any,
        shift: Any,
        mean: Any,
        variance: Any,
        training: bool,
        momentum: float,
        eps: float,
        cudnn: bool,
    ) -> Any:
        if training:
            raise ValueError("it uses the batch's statistics at inference too")
        if momentum != 0.1:
            self.build.notes.append(
                f"{self.build.place} has a momentum of its own: "
                "in further training its statistics move at the rate max(0.1, 1/t)"
            )
        return self.build.batch_norm(
            x, (gain, shift), (mean, variance), eps, self.counters.get(mean)
        )

    def dropout(self, x: Tensor, p: float, train: bool) -> Any:
        _refuse_dropping(p, train)
        return self.build.dropout(x, p)

    def alpha_dropout(self, x: Tensor, p: float, train: bool) -> Any:
        _refuse_dropping(p, train)
        self.build.notes.append(f"{self.build.place} is left out of further training")
        return x

    # Activations and arithmetic

    def prelu(self, x: Tensor, slopes: Weight) -> Any:
        """Its slopes lie along axis 1, which need not be the last."""
        shape = (-1, *[1] * (len(x.shape) - 2))
        slopes = replace(slopes, array=shapes.array_of(slopes).reshape(shape))
        return self.build.elementwise("leaky_relu", x, slopes)

    def elu(self, x: Tensor, alpha: float = 1.0) -> Any:
        return self.build.elementwise("elu", x, alpha)

    def celu(self, x: Tensor, alpha: float = 1.0) -> Any:
        return self.build.celu(x, alpha)

    def gelu(self, x: Tensor, *, approximate: str = "none") -> Any:
        return self.build.gelu(x, approximate)

    def softplus(self, x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Any:
        z = self.build.scaled(x, beta)
        smooth = self.build.scaled(self.build.elementwise("softplus", z), 1 / beta)
        if threshold >= 20:  # from where the two branches are within 2e-9
            return smooth
        above = self.build.elementwise("greater", z, threshold)
        return self.build.elementwise("where", above, x, smooth)

    def hardsigmoid(self, x: Tensor) -> Any:
        return self.build.hard_sigmoid(x)

    def hardswish(self, x: Tensor) -> Any:
        return self.build.hard_swish(x)

    def hardtanh(self, x: Tensor, low: float = -1.0, high: float = 1.0) -> Any:
        return self.build.clip(x, low, high)

    def relu6(self, x: Tensor) -> Any:
        return self.build.clip(x, 0, 6)

    def clamp(self, x: Tensor, low: Any = None, high: Any = None) -> Any:
        return self.build.clip(x, low, high)

    def clamp_max(self, x: Tensor, high: Any) -> Any:
        return self.build.clip(x, None, high)

    def glu(self, x: Tensor, axis: int = -1) -> Any:
        value, gate = self.chunk(x, 2, axis)
        return self.build.elementwise("multiply", value, self.build.elementwise("sigmoid", gate))

    def softmax(self, x: Tensor, axis: int, dtype: Any = None) -> Any:
        return self.build.along("softmax", x, [axis])

    def log_softmax(self, x: Tensor, axis: int, dtype: Any = None) -> Any:
        return self.build.along("log_softmax", x, [axis])

    def add(self, a: Any, b: Any, *, alpha: float = 1) -> Any:
        return self.build.elementwise("add", a, self.build.scaled(b, alpha))

    def sub(self, a: Any, b: Any, *, alpha: float = 1) -> Any:
        return self.build.elementwise("subtract", a, self.build.scaled(b, alpha))

    def rsub(self, a: Any, b: Any) -> Any:
        return self.sub(b, a)

    def div(self, a: Any, b: Any, *, rounding_mode: str | None = None) -> Any:
        if rounding_mode:
            raise ValueError("a division that rounds is not supported")
        return self.build.elementwise("divide", a, b)

    def square(self, x: Tensor) -> Any:
        return self.build.elementwise("multiply", x, x)

    def rsqrt(self, x: Tensor) -> Any:
        return self.build.elementwise("reciprocal", self.build.elementwise("sqrt", x))

    def _reduce(
        self, operation: str, x: Tensor, axes: Any = None, keep: bool = False, *, dtype: Any = None
    ) -> Any:
        return self.build.along(operation, x, axes or range(len(x.shape)), keep)

    def amin(self, x: Tensor, axes: Any = None, keep: bool = False) -> Any:
        negative = functools.partial(self.build.elementwise, "negative")
        return negative(self._reduce("max", negative(x), axes, keep))

    def max(self, x: Any, other: Any = 0, keep: bool = False) -> Any:
        """`other` is a second tensor, or an axis. With neither it crosses rows, as axis 0 does."""
        if isinstance(other, Tensor | Weight):
            return self.build.elementwise("maximum", x, other)
        return self._with_indices(self._reduce("max", x, [other], keep))

    def min(self, x: Any, other: Any = 0, keep: bool = False) -> Any:
        if isinstance(other, Tensor | Weight):
            return self.build.elementwise("minimum", x, other)
        return self._with_indices(self.amin(x, [other], keep))

    def _with_indices(self, values: Tensor) -> Any:
        """The reader raises this error only if the output needs the indices."""
        return values, ConversionError(f"cannot convert the indices from {self.build.place}")

    def var(
        self,
        x: Tensor,
        axes: Any = None,
        unbiased: bool = True,
        keep: bool = False,
        *,
        correction: float | None = None,
        keepdim: bool = False,
    ) -> Any:
        squares = self.square(self.sub(x, self._reduce("mean", x, axes, True)))
        divisor = x.step.width - (unbiased if correction is None else correction)
        return self.div(self._reduce("sum", squares, axes, keep or keepdim), divisor)

    def std(self, *operands: Any, **settings: Any) -> Any:
        return self.build.elementwise("sqrt", self.var(*operands, **settings))

    def linalg_vector_norm(
        self, x: Tensor, order: float = 2, axes: Any = None, keep: bool = False
    ) -> Any:
        if order != 2:
            raise ValueError("only the Euclidean norm is supported")
        return self.build.elementwise("sqrt", self._reduce("sum", self.square(x), axes, keep))

    # Types and shapes

    def alias(self, x: Tensor, *where: Any, **how: Any) -> Any:
        """The same numbers. The reader has seen to it that they are still floats."""
        return x

    def detach(self, x: Tensor) -> Any:
        return self.build.stop_gradient(x)

    def sym_size(self, x: Tensor, axis: int) -> Any:
        return x.sizes()[axis]

    def reshape(self, x: Tensor, sizes: Sequence[Any]) -> Any:
        return shapes.reshape(x, sizes)

    def view_as(self, x: Tensor, like: Any) -> Any:
        return shapes.reshape(x, shape_of(like))

    def flatten(self, x: Tensor, first: int = 0, last: int = -1) -> Any:
        first, stop = shapes.axis_of(first, len(x.shape)), shapes.axis_of(last, len(x.shape)) + 1
        return shapes.reshape(
            x, [*x.shape[:first], math.prod(x.shape[first:stop]), *x.shape[stop:]]
        )

    def unflatten(self, x: Tensor, axis: int, sizes: Sequence[Any]) -> Any:
        axis = shapes.axis_of(axis, len(x.shape))
        return shapes.reshape(x, [*x.shape[:axis], *sizes, *x.shape[axis + 1 :]])

    def squeeze(self, x: Tensor, axes: Any = None) -> Any:
        return shapes.squeeze(x, [axes] if isinstance(axes, int) else axes)

    def unsqueeze(self, x: Tensor, axis: int) -> Any:
        return shapes.unsqueeze(x, [axis])

    def expand_as(self, x: Any, like: Any) -> Any:
        return self.build.expand(x, shape_of(like), x if isinstance(x, Tensor) else like)

    def full_like(self, x: Tensor, value: float, **how: Any) -> Any:
        return self.build.expand(value, x.shape, like=x)

    def zeros_like(self, x: Tensor, **how: Any) -> Any:
        return self.full_like(x, 0.0)

    def ones_like(self, x: Tensor, **how: Any) -> Any:
        return self.full_like(x, 1.0)

    def stack(self, parts: Sequence[Any], axis: int = 0) -> Any:
        return self.cat([self.unsqueeze(part, axis) for part in parts], axis)

    def cat(self, parts: Sequence[Any], axis: int = 0) -> Any:
        return self.build.concat(parts, axis)

    def hstack(self, parts: Sequence[Any]) -> Any:
        return self.build.concat(parts, 1)

    def slice(
        self, x: Tensor, axis: int = 0, start: Any = None, stop: Any = None, step: int = 1
    ) -> Any:
        return self.build.columns(x, axis, slice(start, stop, step))

    def select(self, x: Tensor, axis: int, index: int) -> Any:
        return shapes.squeeze(self.build.column(x, axis, index), [axis])

    def split(self, x: Tensor, sizes: Any, axis: int = 0) -> Any:
        shapes.require_features(x, [axis])
        sizes = [sizes] * math.ceil(x.shape[axis] / sizes) if isinstance(sizes, int) else sizes
        stops = np.cumsum(sizes).tolist()
        return [self.slice(x, axis, stop - n, stop) for n, stop in zip(sizes, stops, strict=True)]

    def chunk(self, x: Tensor, count: int, axis: int = 0) -> Any:
        return self.split(x, math.ceil(x.shape[axis] / count), axis)
