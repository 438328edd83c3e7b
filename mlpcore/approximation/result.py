"""What `approximate` returns, or raises."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from mlpcore.approximation import picture
from mlpcore.approximation.box import Floats
from mlpcore.network import MLP

if TYPE_CHECKING:
    from mlpcore.approximation.target import Target

Cause = Literal["not finite", "jump", "noise", "rounding", "seconds", "max_width"]


@dataclass(frozen=True, eq=False)
class Approximation:
    network: MLP = field(repr=False)
    width: int
    """The units in each hidden layer."""
    error: float
    """The largest |network(x) − f(x)| that was found, in any output."""
    worst_point: Floats
    errors: Floats = field(repr=False)
    """The largest error of each output."""
    _target: Target = field(repr=False)

    def plot(self, path: str | os.PathLike[str] | None = None, output: int = 0) -> Any:
        """A Matplotlib figure of one output's fit and error, also saved to `path` if given."""
        return picture.draw(self._target, self.network, self.worst_point, output, path)


class ApproximationError(ValueError):
    """No network was found within the tolerance. `best` is the nearest, if any was fitted."""

    def __init__(self, message: str, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.cause = cause
        self.best: Approximation | None = None

    @property
    def network(self) -> MLP | None:
        return self.best.network if self.best else None
