"""Finds the activation or norm that some steps spell out.

Exporters spell each in many ways, so steps are known by what they compute and not by their form.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpcore.formulas import activations, operations
from mlpcore.importing.steps import Budget, Step, Weight, evaluate

_LONGEST = 128  # a float64 gelu that `to_onnx` spelled out has 92 steps
_FAR = 1e15  # only a guard against overflow looks at values this large
_SMOOTH = {"add", "subtract", "multiply", "divide", "negative", "reciprocal", "pow", "sqrt"}
_SMOOTH |= {"exp", "log", *operations.REDUCTIONS}
_SIZES = np.concat([np.logspace(-30, 30, 61), np.linspace(0, 24, 193)])
_ROW_SIZES = np.array([[1e-8], [1e-5], [1e-3], [0.1], [1], [10], [1e3], [1e7]])
_GLANCE = np.array([[-2.0, 0.5, 3.0]])  # enough to tell which activation is the nearest
_GLANCES = {
    name: f(np, _GLANCE)
    for name, f in activations.BY_NAME.items()
    if name in operations.ELEMENTWISE
}
# A constant such as √2 was rounded to the source's dtype, and the results differ by as much.
_TOLERANCES = {"float32": 3e-7, "float64": 1e-13}


def may_continue(first: Sequence[Step], later: Sequence[Step]) -> bool:
    """Whether `later` could be the rest of what `first` begins."""
    if len(first) == 1 or later[-1].position != first[-1].position:
        return False
    if _reduces(first):  # a norm's division, gain and shift; or a softmax's exponential
        return _reduces(later) or not any(step.numbers for step in later)
    return [step.operation for step in later] in (["multiply"], ["divide"])  # gelu's ½


def _reduces(steps: Sequence[Step]) -> bool:
    return any(step.operation in operations.REDUCTIONS for step in steps)


def _are_smooth(steps: Sequence[Step], start: Step) -> bool:
    """A few rows tell smooth functions apart, but could miss a corner, such as a far clip."""
    guards: set[object] = set()  # the same for all rows, short of NaN and overflow
    for step in steps:
        if step.width > start.width:
            return False
        if _detects_extremes(step) or guards.issuperset(step.sources):
            guards.add(step)
            continue
        match step.operation, step.operands:
            case "where", (condition, _, _):
                is_smooth = condition in guards
            case "abs", (operand,):
                is_smooth = operand is start
            case "maximum" | "relu", _:  # of a variance and 0
                is_smooth = step.width == 1 < start.width and not any(step.numbers)
            case operation, _:
                is_smooth = operation in _SMOOTH
        if not is_smooth:
            return False
    return True


def _detects_extremes(step: Step) -> bool:
    match step.operation, step.operands:
        case "not_equal", (a, b):
            return a is b
        case "less", (float(bound), Step(width=1)):
            return bound > _FAR
    return False


@dataclass
class Recognizer:
    dtype: str
    budget: Budget

    def one_step(self, steps: Sequence[Step], start: Step) -> Step | None:
        """A single step that computes what `steps` do from `start`, if there is one."""
        if len(steps) > _LONGEST or steps[-1].width != start.width:
            return None
        if len(steps) == len(steps[0].operands) == 1 and steps[0].operation in activations.BY_NAME:
            return steps[0]
        weights = {weight for step in steps for weight in step.weights}
        if all(step.operation in operations.ELEMENTWISE for step in steps):
            return None if weights else self._activation(steps, start)
        if not _reduces(steps) or len(weights) > 2 or not _are_smooth(steps, start):
            return None
        self.budget.spend(_ROW_SIZES.size * sum(step.width for step in steps))
        rows = _rows(start.width)
        found = evaluate(steps, start, rows)
        for candidate in self._row_functions(steps, start, weights):
            expected = evaluate([candidate], start, rows)
            # A probability must be right however small it is.
            size = np.abs(expected).max(axis=1, keepdims=True) * (candidate.operation != "softmax")
            if self._agree(found, expected, size):
                return candidate
        return None

    def _agree(self, found: NDArray[Any], expected: NDArray[Any], scale: Any) -> bool:
        with np.errstate(all="ignore"):
            allowed = _TOLERANCES[self.dtype] * (np.abs(expected) + scale / 3)
            return bool((np.abs(found - expected) <= allowed).all())

    def _activation(self, steps: Sequence[Step], start: Step) -> Step | None:
        glance = evaluate(steps, start, _GLANCE)
        name = min(_GLANCES, key=lambda name: np.abs(_GLANCES[name] - glance).max())
        # A function changes its course at its own constants, so look on both sides of each.
        numbers = [number for step in steps for number in step.numbers if abs(number) < 1e30]
        sizes = np.concat([_SIZES, np.outer(numbers, [0.999, 1, 1.001]).ravel()])
        z = np.concat([-sizes, sizes])[None]
        nearest = replace(steps[-1], operation=name, operands=(start,))
        found, expected = evaluate(steps, start, z), evaluate([nearest], start, z)
        return nearest if self._agree(found, expected, np.minimum(np.abs(z), 1)) else None

    def _row_functions(
        self, steps: Sequence[Step], start: Step, weights: set[Weight]
    ) -> list[Step]:
        """What they might be. A norm's gain and shift are read off the results for two rows."""

        def candidate(operation: str, *operands: Weight | float) -> Step:
            return replace(steps[-1], operation=operation, operands=(start, *operands))

        found = [candidate("softmax"), candidate("log_softmax")]
        if any(weight.learned is False or weight.array.size < start.width for weight in weights):
            return found
        rows = np.outer([0, 1], _signs(start.width))
        shift, result = evaluate(steps, start, rows)
        # Exporters leave out a gain of ones and a shift of zeros, so either may be the only one.
        shifts = len(weights) > 1 or bool(weights and shift.any())
        for eps in sorted({n for step in steps for n in step.numbers if 0 < n < 1})[:5]:
            for operation, no_shift in (("layer_norm", [0.0]), ("rms_norm", [])):
                plain = candidate(operation, 1.0, *no_shift, eps)
                if not weights:
                    found.append(plain)
                elif no_shift or not shifts:
                    with np.errstate(all="ignore"):
                        gain = (result - shift) / evaluate([plain], start, rows)[1]
                    rest = [Weight(shift, "bias", True)] if shifts else no_shift
                    found.append(candidate(operation, Weight(gain, "weight", True), *rest, eps))
        return found


def _rows(width: int) -> NDArray[Any]:
    """Rows of many sizes, so that ε shows, and off centre, so that a mean does."""
    noise = np.random.default_rng(0).uniform(-1, 1, (_ROW_SIZES.size, width))
    return np.asarray(_ROW_SIZES * (noise + _signs(width) + 0.5))


def _signs(width: int) -> NDArray[Any]:
    return np.resize([1.0, -1.0], width)
