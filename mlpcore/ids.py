"""Checks the ids in users' data against the Embedding layers that will look them up."""

import numpy as np

from mlpcore.architecture import Architecture
from mlpcore.backends import dispatch
from mlpcore.backends.dispatch import Array


def check_ids(architecture: Architecture, x: Array, first_row: int = 0) -> None:
    """Refuse ids that the Embedding layers at the start of a network do not know."""
    source: list[int | None] = list(range(architecture.n_in))
    for part in architecture.parts:
        if part.kind != "Embedding":
            return
        count, size, columns = (part.description[name] for name in ("count", "size", "columns"))
        columns = range(part.n_in) if columns is None else columns
        raw = [c for c in (source[column] for column in columns) if c is not None]
        ids = dispatch.to_host(x)[:, raw]
        wrong = np.argwhere((ids < 0) | (ids >= count) | (np.floor(ids) < ids))
        if len(wrong):
            row, column = wrong[0]
            raise ValueError(
                f"x has {ids[row, column]} in row {first_row + row}, column {raw[column]}, "
                f"but layer {part.prefix[:-1]} (Embedding) takes whole ids from 0 to {count - 1}"
            )
        for column in reversed(columns):
            source[column : column + 1] = [None] * size
