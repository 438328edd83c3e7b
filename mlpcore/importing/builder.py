"""Turns a source's operations into steps, and refuses those in which rows would meet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mlpcore.formulas import operations
from mlpcore.importing import shapes
from mlpcore.importing.shapes import Shape, Tensor, array_of, shape_of, shown
from mlpcore.importing.steps import Budget, Step, Weight
from mlpcore.layers import BATCHES_SEEN, WIDEST
from mlpcore.names import choose, positive_number, real_number, whole_number

_LOGARITHMS = {"softmax": "log_softmax", "sigmoid": "log_sigmoid"}
# From this step on, running statistics move at their usual rate and are not overwritten.
_SETTLED = 10


@dataclass
class Builder:
    """An operand is a `Tensor`, or a constant: a `Weight`, an array or a number."""

    budget: Budget
    place: str = ""
    position: int = 0
    operations_read: int = 0
    notes: list[str] = field(default_factory=list)
    """What the user is to be warned of."""

    def move_to(self, place: str, position: int = 0) -> str:
        self.place, self.position = place, position
        self.operations_read += 1
        return place

    def _tensor(self, operation: str, operands: Sequence[Any], width: int, shape: Shape) -> Tensor:
        width = whole_number("the number of features", width, 1, WIDEST)
        return Tensor(Step(operation, tuple(operands), width, self.place, self.position), shape)

    def _weight(self, constant: Any, array: Any, name: str, learned: bool) -> Weight:
        """`array`, with what the source says of `constant`; or else with `name` and `learned`."""
        self.budget.spend(array.size)
        if isinstance(constant, Weight) and constant.learned is not None:
            name, learned = constant.name, constant.learned
        return Weight(shapes.numbers_of(array), name, learned)

    def _vector(self, constant: Any, shape: Shape, name: str, learned: bool = True) -> Weight:
        """A constant with a number for each feature of a row of this shape."""
        array, rank = array_of(constant), max(len(shape), len(shape_of(constant)))
        if shapes.broadcast([array.shape, shape]) != shapes.padded(shape, rank):
            raise ValueError(f"its {name} has shape {array.shape}, where rows have {shown(shape)}")
        spread = np.broadcast_to(array, shapes.padded(shape, rank))
        return self._weight(constant, spread.reshape(-1), name, learned)

    def _operand(self, value: Any, shape: Shape, first: int) -> Step | Weight | float:
        """One side of an elementwise result of this shape, whose features start at axis `first`."""
        own = shapes.padded(shape_of(value), len(shape))
        if isinstance(value, Tensor):
            width = math.prod(shape[first:])
            if own[:first] != shape[:first] or value.step.width not in (1, width):
                raise ValueError(f"spreading {shown(value.shape)} to {shown(shape)} is not by rows")
            return value.step
        if math.prod(own) != 1:
            vector = self._vector(value, shape[first:], "constant", learned=False)
            unsaid = not isinstance(value, Weight) or value.learned is None
            return replace(vector, learned=None) if unsaid else vector
        single = self._weight(value, array_of(value).reshape(1), "constant", learned=False)
        return single if single.learned else float(single.array[0])

    def elementwise(self, operation: str, *operands: Any) -> Any:
        shape = shapes.broadcast([shape_of(each) for each in operands])
        tensors = [each for each in operands if isinstance(each, Tensor)]
        if not tensors:
            self.budget.spend(math.prod(shape))
            of_lengths = operation == "multiply" and math.prod(shape) == 1
            arrays = map(array_of if of_lengths else shapes.numbers_of, operands)
            return np.asarray(operations.ELEMENTWISE[operation](np, *arrays))
        if operation == "add" and (biased := self._with_bias(operands, shape)):
            return biased
        width = math.prod(shape) // tensors[0].rows
        if width > WIDEST:
            raise ValueError(f"its result, of shape {shown(shape)}, is too wide or not by rows")
        first = shapes.first_feature_axis(shape, width)
        given = [self._operand(each, shape, first) for each in operands]
        if operation == "log" and (inner := tensors[0].step).operation in _LOGARITHMS:
            operation, given = _LOGARITHMS[inner.operation], list(inner.operands)
        return self._tensor(operation, given, width, shape)

    def _with_bias(self, operands: Sequence[Any], shape: Shape) -> Tensor | None:
        """A product and the vector that is added to it, as one step."""
        x, bias = sorted(operands, key=lambda each: not isinstance(each, Tensor))
        product = x.step
        if product.operation != "linear" or len(product.operands) > 2 or isinstance(bias, Tensor):
            return None
        is_fixed = isinstance(bias, int | float) or (
            isinstance(bias, Weight) and bias.learned is False
        )
        fits = shapes.padded(shape_of(bias), len(shape))[-1:] == (product.width,)
        if is_fixed or not fits or shape != x.shape or product.position != self.position:
            return None
        vector = self._vector(bias, (product.width,), "bias")
        return Tensor(replace(product, operands=(*product.operands, vector)), shape)

    def clip(self, x: Any, low: Any = None, high: Any = None) -> Any:
        """A bound that is absent or infinite does nothing."""
        low, high = (
            None if bound is None or _equals(bound, far) else bound
            for bound, far in ((low, -math.inf), (high, math.inf))
        )
        if low is not None and high is not None:
            return self.elementwise("clip", x, low, high)
        x = x if low is None else self.elementwise("maximum", x, low)
        return x if high is None else self.elementwise("minimum", x, high)

    def scaled(self, x: Any, factor: Any) -> Any:
        return x if _equals(factor, 1) else self.elementwise("multiply", x, factor)

    def expand(self, x: Any, shape: Shape, like: Tensor) -> Any:
        """`x` spread over this shape. Where that has an open length, it has the rows of `like`."""
        shape = shapes.broadcast([shape_of(x), shape])
        if shape == shape_of(x):
            return x
        if not isinstance(x, Tensor) and max(shape) <= WIDEST:
            self.budget.spend(math.prod(shape))
            return np.broadcast_to(array_of(x), shape).copy()
        width = whole_number("the number of features", math.prod(shape) // like.rows, 1, WIDEST)
        first = shapes.first_feature_axis(shape, width)
        column = self._tensor("columns", (like.step, 0.0, 1.0), 1, shape[:first])
        one = shapes.unsqueeze(self.elementwise("pow", column, 0), range(first, len(shape)))
        ones = self.elementwise("multiply", one, np.broadcast_to(1.0, shape[first:]))
        return self.elementwise("multiply", x, ones)

    def gelu(self, x: Any, approximate: str) -> Any:
        names = {"none": "gelu", "tanh": "gelu_tanh"}
        return self.elementwise(choose("approximation", approximate, names), x)

    def celu(self, x: Any, alpha: float) -> Any:
        elu = self.elementwise("elu", self.scaled(x, 1 / positive_number("alpha", alpha)))
        return self.scaled(elu, alpha)

    def hard_sigmoid(self, x: Any, slope: float = 1 / 6, middle: float = 0.5) -> Any:
        return self.clip(self.elementwise("add", self.scaled(x, slope), middle), 0, 1)

    def hard_swish(self, x: Any) -> Any:
        return self.elementwise("multiply", x, self.hard_sigmoid(x))

    def linear(self, x: Tensor, weight: Any, bias: Any = None, transposed: bool = False) -> Tensor:
        """x Wᵀ + b. A `transposed` weight is (n_in, n_out), or a vector."""
        shapes.require_features(x, [-1])
        matrix = array_of(weight)
        if matrix.ndim not in (1, 2) or matrix.shape[0 if transposed else -1] != x.shape[-1]:
            raise ValueError(f"a weight of shape {matrix.shape} does not fit {shown(x.shape)}")
        table = np.atleast_2d(matrix.T if transposed else matrix)
        operands = [x.step, self._weight(weight, table, "weight", learned=True)]
        if bias is not None:
            operands.append(self._vector(bias, (len(table),), "bias"))
        shape = (*x.shape[:-1], len(table)) if matrix.ndim == 2 else x.shape[:-1]
        return self._tensor("linear", operands, len(table), shape)

    def _affine(self, shape: Shape, gain: Any, shift: Any) -> list[Weight | float]:
        return [
            1.0 if gain is None else self._vector(gain, shape, "weight"),
            0.0 if shift is None else self._vector(shift, shape, "bias"),
        ]

    def row_norm(
        self, operation: str, x: Tensor, axis: int, eps: float, gain: Any, shift: Any = None
    ) -> Tensor:
        """A "layer_norm" or "rms_norm" over `axis` and those after it."""
        axis = shapes.axis_of(axis, len(shape_of(x)))
        shapes.require_features(x, range(axis, len(shape_of(x))))
        gain, shift = self._affine(x.shape[axis:], gain, shift)
        affine = [gain] if operation == "rms_norm" else [gain, shift]
        operands = x.step, *affine, real_number("eps", eps)
        return self._tensor(operation, operands, x.step.width, x.shape)

    def batch_norm(
        self,
        x: Tensor,
        affine: Sequence[Any],
        moments: Sequence[Any],
        eps: float,
        count: Any = None,
    ) -> Tensor:
        shapes.require_features(x, [1])
        mean, variance = (
            replace(self._vector(moment, x.shape[1:2], name), name=name, learned=False)
            for moment, name in zip(moments, ("running_mean", "running_var"), strict=True)
        )
        if (variance.array.astype(float) + real_number("eps", eps) <= 0).any():
            raise ValueError("its variances are not all above 0")
        steps = Weight(np.asarray(_SETTLED if count is None else count), BATCHES_SEEN, False)
        operands = x.step, *self._affine(x.shape[1:2], *affine), mean, variance, steps, float(eps)
        return self._tensor("batch_norm", operands, x.step.width, x.shape)

    def dropout(self, x: Tensor, p: float) -> Tensor:
        operands = x.step, real_number("the dropout chance", p, 0, 1)
        return self._tensor("dropout", operands, x.step.width, x.shape)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return self._tensor("stop_gradient", [x.step], x.step.width, x.shape)

    def along(self, operation: str, x: Any, axes: Sequence[int], keep: bool = True) -> Any:
        """A softmax or a reduction over the features of each row, or a reduction of a constant."""
        if operation in operations.REDUCTIONS and not isinstance(x, Tensor):
            self.budget.spend(math.prod(n or 1 for n in shape_of(x)))  # an empty one has results
            reduce = getattr(np, operation)
            return np.asarray(reduce(shapes.numbers_of(x), tuple(axes), keepdims=keep))
        chosen = shapes.require_features(x, axes)
        if operation not in operations.REDUCTIONS:
            return self._tensor(operation, [x.step], x.step.width, x.shape)
        shape = tuple(1 if axis in chosen else n for axis, n in enumerate(x.shape))
        reduced = self._tensor(operation, [x.step], 1, shape)
        return reduced if keep else shapes.squeeze(reduced, list(chosen))

    def columns(self, x: Tensor, axis: int, chosen: slice) -> Tensor:
        axis = shapes.axis_of(axis, len(x.shape))
        taken = range(x.shape[axis])[chosen]
        if taken == range(x.shape[axis]):
            return x
        shapes.require_features(x, [axis])
        if not taken or (taken.step != 1 and len(taken) > 1):
            raise ValueError("it must take one or more columns that lie side by side")
        shape = (*x.shape[:axis], len(taken), *x.shape[axis + 1 :])
        operands = x.step, float(taken[0]), float(taken[-1] + 1)
        return self._tensor("columns", operands, len(taken), shape)

    def column(self, x: Tensor, axis: int, index: int) -> Tensor:
        start = range(x.shape[shapes.axis_of(axis, len(x.shape))])[index]
        return self.columns(x, axis, slice(start, start + 1))

    def concat(self, parts: Sequence[Any], axis: int) -> Tensor:
        if not all(isinstance(part, Tensor) for part in parts):
            raise ValueError("it joins constants to the rows")
        axis = shapes.axis_of(axis, len(parts[0].shape))
        for part in parts:
            shapes.require_features(part, [axis])
        if len({(part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
            raise ValueError("its operands' shapes do not fit together")
        width = sum(part.step.width for part in parts)
        shape = (*parts[0].shape[:axis], width, *parts[0].shape[axis + 1 :])
        steps = [part.step for part in parts]
        if (logit := _logit_of_two_classes(steps)) is None:
            return self._tensor("concat", steps, width, shape)
        # (1 − p, p) is the softmax of (0, z), which a cross-entropy can train.
        widened = [replace(w, array=np.concat([0 * w.array, w.array])) for w in logit.weights]
        logits = self._tensor("linear", [*logit.sources, *widened], 2, shape)
        return self._tensor("softmax", [logits.step], 2, shape)


def _equals(value: Any, number: float) -> bool:
    """Whether it is this one number, and stays so in training."""
    if isinstance(value, Tensor) or getattr(value, "learned", False):
        return False
    return bool(array_of(value).size == 1 and array_of(value).item() == number)


def _logit_of_two_classes(parts: Sequence[Step]) -> Step | None:
    """The product z, where `parts` are 1 − sigmoid(z) and sigmoid(z)."""
    match parts:
        case [Step("subtract", (1.0, p)), Step("sigmoid", (Step("linear", _, 1) as z,)) as same]:
            return z if p is same else None
    return None
