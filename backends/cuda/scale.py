"""How much work a plan is tuned for. It stays right at any other size."""

from typing import NamedTuple

from mlpcore.backends.graph.nodes import Axis, Rows

FEW, SHORT, MEDIUM, LONG = 16, 256, 1024, 65536
"""Typical row counts. Each stands for a range, so that few counts need kernels of their own."""
_RANGES = {32: FEW, 512: SHORT, 2048: MEDIUM, 8192: 4096}
_TEAMS = {1: 1, 16: 8}


def typical_rows(rows: int) -> int:
    return next((typical for most, typical in _RANGES.items() if rows <= most), LONG)


def typical_members(members: int) -> int:
    return next((typical for most, typical in _TEAMS.items() if members <= most), 64)


class Scale(NamedTuple):
    lengths: frozenset[tuple[Rows, int]] = frozenset()
    members: int = 1
    """Networks that each launch serves."""

    def rows(self, axis: Axis) -> int:
        return axis if isinstance(axis, int) else dict(self.lengths).get(axis, SHORT)
