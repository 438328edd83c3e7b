"""The settings of one `fit`, checked."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from mlpcore.container import PathLike
from mlpcore.names import whole_number
from mlpcore.optimizers import LBFGS, Optimizer
from mlpcore.training.history import History


@dataclass(kw_only=True)
class Options:
    optimizer: Optimizer | LBFGS
    epochs: int | None
    batch_size: int
    shuffle: bool
    validation: Any
    patience: int | None
    callback: Callable[[History], object] | None
    checkpoint: PathLike | None
    progress: bool | None
    rows: Any
    stop: Callable[[], bool] | None

    def __post_init__(self) -> None:
        self.batch_size = whole_number("batch_size", self.batch_size)
        if self.patience is not None:
            self.patience = whole_number("patience", self.patience)
            if self.validation is None:
                raise ValueError("patience needs validation=: a fraction of the rows, or (x, y)")
        if self.callback is not None and not callable(self.callback):
            raise TypeError("callback must be a function that takes the History")
        if self.stop is not None and not callable(self.stop):
            raise TypeError("stop must be a function that returns True when it is time to stop")
        self.fraction = float(self.validation) if isinstance(self.validation, Real) else None
        """The share of the rows to hold out, if `validation` is one."""
        if self.fraction is not None and not 0 < self.fraction < 1:
            raise ValueError(
                f"a validation fraction must lie between 0 and 1, not {self.validation}"
            )

    def epoch_count(self, single_pass: bool) -> int:
        """`single_pass` says that the data can be looped over only once."""
        if self.epochs is None:
            return 1 if single_pass else 500 if isinstance(self.optimizer, LBFGS) else 10
        epochs = whole_number("epochs", self.epochs, 0)
        if single_pass and epochs > 1:
            raise ValueError(
                "an iterator or generator gives its batches once: "
                "for several epochs pass something that can be looped over again, such as a list"
            )
        return epochs
