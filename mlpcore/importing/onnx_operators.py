"""What each ONNX operator means. Inputs are positional parameters, and attributes are keywords.

Constants, and the arithmetic on shapes that exporters write, are worked out at once in NumPy.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpcore.importing import shapes
from mlpcore.importing.builder import Builder
from mlpcore.importing.onnx_file import FLOATS, OnnxFile, widened
from mlpcore.importing.shapes import Count, Tensor, array_of, shape_of
from mlpcore.importing.steps import Weight
from mlpcore.names import whole_number

_UNARY = {
    **{name: name.lower() for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Mish", "Erf")},
    **{name: name.lower() for name in ("Exp", "Log", "Sqrt", "Reciprocal", "Abs", "Sin", "Cos")},
    "Neg": "negative",
}
_BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Pow": "pow",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Equal": "equal",
    "And": "minimum",  # since truth is 0 or 1
    "Or": "maximum",
}
_FOLDS = {"Sum": "add", "Max": "maximum", "Min": "minimum"}
_OF_SQUARES = "ReduceSumSquare", "ReduceL2"
_REDUCTIONS = {"ReduceMean": "mean", "ReduceSum": "sum", "ReduceMax": "max"}
_REDUCTIONS |= dict.fromkeys(_OF_SQUARES, "sum")
_SELU = 1.6732631921768188, 1.0507010221481323  # in float32, as attributes are
_SOFTMAXES = {"Softmax": "softmax", "LogSoftmax": "log_softmax"}


def _listed(values: Any) -> list[Any]:
    """Axes or sizes, from an input or an attribute."""
    array = array_of(values)
    shapes.require_few_axes(array.size)
    return list(array.ravel().tolist())


def _either(given: Any, attribute: Any) -> Any:
    """Many a setting was an attribute in early opsets, and is an input in later ones."""
    return attribute if given is None else given


@dataclass
class Operators:
    """A method whose name starts with a capital is that operator."""

    build: Builder
    file: OnnxFile
    input: Tensor

    def find(self, domain: str, name: str) -> Callable[..., Any]:
        if (domain or "ai.onnx") != ("ai.onnx.ml" if name in ("Scaler", "ZipMap") else "ai.onnx"):
            raise ValueError(f"this operator of the domain {domain!r:.40} is not supported")
        if name in _UNARY:
            return lambda x, /: self.build.elementwise(_UNARY[name], x)
        if name in _BINARY:
            return lambda a, b, /: self.build.elementwise(_BINARY[name], a, b)
        if name in _FOLDS:
            pair = functools.partial(self.build.elementwise, _FOLDS[name])
            return lambda *operands: functools.reduce(pair, operands)
        if name in _REDUCTIONS:
            return functools.partial(self._reduce, name)
        if name in _SOFTMAXES:
            return functools.partial(self._softmax, _SOFTMAXES[name])
        if name not in NAMES:
            raise ValueError("this operator is not supported")
        return getattr(self, name)  # type: ignore[no-any-return]

    # Products and norms

    def MatMul(self, x: Any, weight: Any, /) -> Any:
        return self.build.linear(x, weight, transposed=True)

    def Gemm(
        self,
        x: Any,
        weight: Any,
        bias: Any = None,
        /,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        transA: int = 0,
        transB: int = 0,
    ) -> Any:
        if transA or len(shape_of(weight)) != 2:
            raise ValueError("it must multiply rows, not transposed, by a matrix")
        weight = self.build.scaled(array_of(weight), alpha)
        if not isinstance(bias, Tensor):
            bias = None if bias is None else self.build.scaled(bias, beta)
            return self.build.linear(x, weight, bias, transposed=not transB)
        product = self.build.linear(x, weight, transposed=not transB)
        return self.build.elementwise("add", product, self.build.scaled(bias, beta))

    def BatchNormalization(
        self,
        x: Any,
        gain: Any,
        shift: Any,
        mean: Any,
        variance: Any,
        /,
        *,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        training_mode: int = 0,
        spatial: int = 1,
    ) -> Any:
        if training_mode or not spatial:
            raise ValueError("it must use its running statistics: export the model in eval mode")
        return self.build.batch_norm(x, (gain, shift), (mean, variance), epsilon)

    def LayerNormalization(
        self,
        x: Any,
        gain: Any,
        shift: Any = None,
        /,
        *,
        axis: int = -1,
        epsilon: float = 1e-5,
        stash_type: int = 1,
    ) -> Any:
        return self.build.row_norm("layer_norm", x, axis, epsilon, gain, shift)

    def RMSNormalization(
        self, x: Any, gain: Any, /, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
    ) -> Any:
        return self.build.row_norm("rms_norm", x, axis, epsilon, gain)

    def Dropout(
        self, x: Any, p: Any = None, training: Any = False, /, *, ratio: float = 0.5, seed: int = 0
    ) -> Any:
        if training is not None and array_of(training).item():
            raise ValueError("it drops values at inference too: export the model in eval mode")
        return self.build.dropout(x, array_of(_either(p, ratio)).item())

    # Activations and arithmetic

    def LeakyRelu(self, x: Any, /, *, alpha: float = 0.01) -> Any:
        return self.build.elementwise("leaky_relu", x, alpha)

    def PRelu(self, x: Any, slope: Any, /) -> Any:
        return self.build.elementwise("leaky_relu", x, Weight(array_of(slope), "weight", True))

    def Elu(self, x: Any, /, *, alpha: float = 1.0) -> Any:
        return self.build.elementwise("elu", x, alpha)

    def Celu(self, x: Any, /, *, alpha: float = 1.0) -> Any:
        return self.build.celu(x, alpha)

    def Selu(self, x: Any, /, *, alpha: float = _SELU[0], gamma: float = _SELU[1]) -> Any:
        if (alpha, gamma) == _SELU:
            return self.build.elementwise("selu", x)
        return self.build.scaled(self.build.elementwise("elu", x, alpha), gamma)

    def Gelu(self, x: Any, /, *, approximate: bytes = b"none") -> Any:
        return self.build.gelu(x, approximate.decode())

    def Swish(self, x: Any, /, *, alpha: float = 1.0) -> Any:
        gate = self.build.elementwise("sigmoid", self.build.scaled(x, alpha))
        return self.build.elementwise("multiply", x, gate)

    def HardSigmoid(self, x: Any, /, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
        return self.build.hard_sigmoid(x, alpha, beta)

    def HardSwish(self, x: Any, /) -> Any:
        return self.build.hard_swish(x)

    def Softsign(self, x: Any, /) -> Any:
        size = self.build.elementwise("abs", x)
        return self.build.elementwise("divide", x, self.build.elementwise("add", size, 1))

    def Erfc(self, x: Any, /) -> Any:
        """No part of the standard, but tf2onnx writes it for gelu."""
        return self.build.elementwise("subtract", 1, self.build.elementwise("erf", x))

    def Clip(
        self,
        x: Any,
        low: Any = None,
        high: Any = None,
        /,
        *,
        min: float = -math.inf,
        max: float = math.inf,
    ) -> Any:
        return self.build.clip(x, _either(low, min), _either(high, max))

    def Div(self, a: Any, b: Any, /) -> Any:
        quotient = self.build.elementwise("divide", a, b)
        whole = not isinstance(quotient, Tensor) and array_of(a).dtype.kind in "iu"
        return quotient.astype(a.dtype) if whole else quotient

    def IsNaN(self, x: Any, /) -> Any:
        return self.build.elementwise("not_equal", x, x)

    def Where(self, condition: Any, yes: Any, no: Any, /) -> Any:
        if shape_of(condition) == () and not isinstance(condition, Tensor):
            shape = shapes.broadcast([shape_of(yes), shape_of(no)])
            return self.build.expand(yes if condition else no, shape, like=self.input)
        return self.build.elementwise("where", condition, yes, no)

    def GlobalAveragePool(self, x: Any, /) -> Any:
        """How tf2onnx writes the mean in the LayerNorm of a sequence."""
        return self.build.along("mean", x, range(2, len(shape_of(x))))

    def Scaler(self, x: Any, /, *, offset: Any = 0.0, scale: Any = 1.0) -> Any:
        centered = self.build.elementwise("subtract", x, Weight(array_of(offset), "offset", False))
        return self.build.scaled(centered, Weight(array_of(scale), "scale", False))

    def _softmax(self, operation: str, x: Any, /, *, axis: Any = None) -> Any:
        if self.file.opset >= 13:
            return self.build.along(operation, x, [_either(axis, -1)])
        rank = len(shape_of(x))  # earlier, all the axes from this one on were taken together
        return self.build.along(operation, x, range(shapes.axis_of(_either(axis, 1), rank), rank))

    def _reduce(
        self,
        name: str,
        x: Any,
        given: Any = None,
        /,
        *,
        axes: Any = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Any:
        chosen = _listed(_either(given, axes))
        if name in _OF_SQUARES:
            x = self.build.elementwise("multiply", x, x)
        if chosen or not noop_with_empty_axes:
            chosen = chosen or list(range(len(shape_of(x))))
            x = self.build.along(_REDUCTIONS[name], x, chosen, bool(keepdims))
        return self.build.elementwise("sqrt", x) if name == "ReduceL2" else x

    # Types and shapes

    def Identity(self, x: Any, /) -> Any:
        return x

    def ZipMap(
        self, x: Any, /, *, classlabels_int64s: Any = (), classlabels_strings: Any = ()
    ) -> Any:
        """It only names the columns."""
        return x

    def Cast(self, x: Any, /, *, to: int, saturate: int = 1, round_mode: bytes = b"up") -> Any:
        dtype = self.file.dtype(to)
        if isinstance(x, Tensor) and dtype == np.bool_:
            return self.build.elementwise("not_equal", x, 0)
        if isinstance(x, Tensor) and self.file.type_name(to) not in FLOATS:
            raise ValueError(f"a network computes with floats, not {self.file.type_name(to)}")
        if isinstance(x, Tensor) or x.dtype == object:
            return x
        self.build.budget.spend(x.size)
        return widened(x.astype(dtype))

    def CastLike(self, x: Any, like: Any, /, *, saturate: int = 1) -> Any:
        if not isinstance(like, Tensor):
            return self.Cast(x, to=self.file.onnx.helper.np_dtype_to_tensor_dtype(like.dtype))
        return x

    def Constant(
        self,
        /,
        *,
        value: Any = None,
        value_float: Any = None,
        value_floats: Any = None,
        value_int: Any = None,
        value_ints: Any = None,
    ) -> Any:
        if value is not None:
            return self.file.array(value)
        floats, whole = _either(value_float, value_floats), _either(value_int, value_ints)
        return np.array(whole, np.int64) if floats is None else np.array(floats, np.float32)

    def ConstantOfShape(self, sizes: Any, /, *, value: Any = None) -> Any:
        filling = np.float32(0) if value is None else self.file.array(value)
        return self.Expand(filling.reshape(()), sizes)

    def Expand(self, x: Any, sizes: Any, /) -> Any:
        shape = [whole_number("a length", shapes.length_of(size), 0) for size in _listed(sizes)]
        return self.build.expand(x, tuple(shape), like=self.input)

    def Shape(self, x: Any, /, *, start: int = 0, end: Any = None) -> Any:
        sizes = (x.sizes() if isinstance(x, Tensor) else x.shape)[start:end]
        return np.array(sizes, object if any(isinstance(n, Count) for n in sizes) else np.int64)

    def Reshape(self, x: Any, target: Any, /, *, allowzero: int = 0) -> Any:
        sizes = enumerate(_listed(target))
        return shapes.reshape(x, [n if n != 0 or allowzero else shape_of(x)[i] for i, n in sizes])

    def Flatten(self, x: Any, /, *, axis: int = 1) -> Any:
        shape = shape_of(x)
        return shapes.reshape(x, [math.prod(shape[:axis]), math.prod(shape[axis:])])

    def Squeeze(self, x: Any, given: Any = None, /, *, axes: Any = ()) -> Any:
        return shapes.squeeze(x, _listed(_either(given, axes)) or None)

    def Unsqueeze(self, x: Any, given: Any = None, /, *, axes: Any = ()) -> Any:
        return shapes.unsqueeze(x, _listed(_either(given, axes)))

    def Transpose(self, x: Any, /, *, perm: Any = None) -> Any:
        if isinstance(x, Tensor):
            raise ValueError("only weights can be transposed, not rows")
        return self._copied(x.transpose(perm))

    def Concat(self, /, *parts: Any, axis: int) -> Any:
        if any(isinstance(part, Tensor) for part in parts):
            return self.build.concat(parts, axis)
        self.build.budget.spend(sum(part.size for part in parts))
        return np.concat(parts, axis=axis)

    def Gather(self, x: Any, indices: Any, /, *, axis: int = 0) -> Any:
        indices = array_of(indices)
        if not isinstance(x, Tensor):
            self.build.budget.spend(x.size // x.shape[axis] * indices.size)
            return _narrowed(np.take(x, indices, axis))
        if indices.size != 1 or indices.ndim > 1:
            raise ValueError("it must take one column")
        column = self.build.column(x, axis, indices.item())
        return column if indices.ndim else shapes.squeeze(column, [axis])

    def Slice(
        self,
        x: Any,
        first: Any = None,
        last: Any = None,
        along: Any = None,
        steps: Any = None,
        /,
        *,
        starts: Any = None,
        ends: Any = None,
        axes: Any = None,
    ) -> Any:
        starts, ends = _listed(_either(first, starts)), _listed(_either(last, ends))
        axes = _listed(_either(along, _either(axes, range(len(starts)))))
        steps = _listed(_either(steps, [1] * len(starts)))
        for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
            if isinstance(x, Tensor):
                x = self.build.columns(x, axis, slice(*bounds))
            else:
                before = [slice(None)] * shapes.axis_of(axis, x.ndim)
                x = _narrowed(self._copied(x[(*before, slice(*bounds))]))
        return x

    def _copied(self, view: Any) -> Any:
        """Paid for once here, where otherwise each Reshape of it would make a copy."""
        self.build.budget.spend(view.size)
        return view.copy()


def _narrowed(sizes: Any) -> Any:
    """A part of a shape is plain numbers again, once no open length is among them."""
    array = np.asarray(sizes)
    is_plain = array.dtype == object and not any(isinstance(n, Count) for n in array.flat)
    return array.astype(np.int64) if is_plain else array


NAMES = frozenset(name for name in vars(Operators) if name[0].isupper()).union(
    _UNARY, _BINARY, _FOLDS, _REDUCTIONS, _SOFTMAXES
)
