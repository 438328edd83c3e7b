"""Libraries that only some features need."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'this needs {module.partition(".")[0]}: get it with pip install ".[{extra}]"'
        ) from error


@contextmanager
def figure(
    path: str | os.PathLike[str] | None, size: tuple[float, float] = (6.4, 4)
) -> Iterator[Any]:
    """A figure to draw on. It is saved to `path`, or without one left for `pyplot.show`."""
    if path is None:
        yield optional("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    else:
        picture = optional("matplotlib.figure", "plot").Figure(figsize=size, layout="constrained")
        yield picture
        picture.savefig(path, dpi=110)
