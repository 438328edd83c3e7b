"""A progress bar that appears only once a run has proved long."""

import sys
import time
from typing import Any

from mlpcore.training.history import History

_QUIET_SECONDS = 2.0


class ProgressBar:
    def __init__(self, wanted: bool | None, epochs: int, unit: str = "epoch") -> None:
        """`wanted=None` shows it on long runs at a terminal."""
        self._shown = bool(sys.stderr and sys.stderr.isatty()) if wanted is None else wanted
        self._from = time.monotonic() + (_QUIET_SECONDS if wanted is None else 0)
        self._epochs, self._unit = epochs, unit
        self._bar: Any = None

    def update(self, history: History, share_of_epoch: float | None = None) -> None:
        if not self._shown or time.monotonic() < self._from:
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import Progress

            self._bar = Progress(console=Console(stderr=True), redirect_stdout=sys.stdout.isatty())
            self._task = self._bar.add_task("", total=self._epochs)
            self._bar.start()
        # Between epochs it names the one that ended, which may be the last.
        epoch = len(history.loss) + (share_of_epoch is not None)
        text = f"{self._unit} {epoch}/{self._epochs}"
        for name, losses in (("loss", history.loss), ("validation", history.validation_loss)):
            text += f"  {name} {losses[-1]:.4g}" if losses else ""
        completed = len(history.loss) + min(share_of_epoch or 0, 1)
        self._bar.update(self._task, completed=completed, description=text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
