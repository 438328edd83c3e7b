"""The form that every source is read into: operations on matrices of rows, and their weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpcore.container import FileFormatError
from mlpcore.formulas import operations


class ConversionError(ValueError):
    """A model does something that the other side cannot express."""


@contextmanager
def converting(place: str) -> Iterator[None]:
    """Whatever goes wrong inside is reported with the operation and its place."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (ConversionError, FileFormatError):
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise ConversionError(f"cannot convert {place}: {error!s:.400}") from error


@dataclass(frozen=True, eq=False)
class Weight:
    array: NDArray[Any]
    name: str = "constant"
    learned: bool | None = None
    """None where the source does not say: it then depends on what the weight is used for."""


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    operation: str
    """A name in `formulas.operations`, or "input"."""
    operands: tuple[Step | Weight | float, ...]
    width: int
    place: str = ""
    position: int = 0
    """In an nn.Sequential, that of the module which it came from."""
    serial: int = field(default_factory=count().__next__)

    @property
    def sources(self) -> list[Step]:
        return [each for each in self.operands if isinstance(each, Step)]

    @property
    def weights(self) -> list[Weight]:
        return [each for each in self.operands if isinstance(each, Weight)]

    @property
    def numbers(self) -> list[float]:
        return [each for each in self.operands if isinstance(each, float)]

    def require_finite(self) -> None:
        for weight in (Weight(np.array(self.numbers)), *self.weights):
            if not np.isfinite(weight.array).all():
                raise ConversionError(
                    f"cannot convert {self.place}: "
                    f"its {weight.name} has values that are NaN or infinite"
                )


def between(start: Step, end: Step) -> list[Step]:
    """The steps that lead from `start` to `end`, in order, without `start`."""
    found, waiting = {start}, [end]
    while waiting:
        if (step := waiting.pop()) not in found:
            found.add(step)
            waiting += step.sources
    return sorted(found - {start}, key=lambda step: step.serial)


def evaluate(steps: Sequence[Step], start: Step, rows: NDArray[Any]) -> NDArray[Any]:
    """The last step's result in float64, when `start` gives `rows`."""
    values: dict[object, Any] = {start: rows}
    with np.errstate(all="ignore"):
        for step in steps:
            values |= {weight: weight.array.astype(np.float64) for weight in step.weights}
            operands = [values.get(each, each) for each in step.operands]
            values[step] = operations.BY_NAME[step.operation](np, *operands)
    return np.asarray(values[steps[-1]])


@dataclass
class Budget:
    """How many more numbers may be made. Without one, a tiny file could ask for any amount."""

    left: float = float("inf")

    def spend(self, numbers: int) -> None:
        self.left -= numbers
        if self.left < 0:
            raise ValueError("the model asks for far more numbers than its files hold")
