"""What `fit` returns."""

import os
from dataclasses import dataclass, field
from typing import Any

from mlpcore.extras import figure


@dataclass
class History:
    loss: list[float] = field(default_factory=list)
    """The mean training loss of each epoch."""
    validation_loss: list[float] = field(default_factory=list)
    best_epoch: int | None = None
    """The position of the lowest validation loss."""
    device: str = "cpu"
    seconds: float = 0.0

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A Matplotlib figure of the losses, also saved to `path` if one is given."""
        with figure(path) as picture:
            axes, epochs = picture.subplots(), range(1, len(self.loss) + 1)
            axes.plot(epochs, self.loss, marker=".", label="training")
            if self.validation_loss:
                axes.plot(epochs, self.validation_loss, marker=".", label="validation")
            if self.best_epoch is not None:
                axes.axvline(self.best_epoch + 1, color="gray", linestyle=":", label="best")
            positive = min(self.loss + self.validation_loss, default=0) > 0
            axes.set(xlabel="epoch", ylabel="loss", yscale="log" if positive else "linear")
            axes.xaxis.get_major_locator().set_params(integer=True)
            axes.legend()
        return picture
