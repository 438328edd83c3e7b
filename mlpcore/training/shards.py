"""Which of a batch's rows each rank gives."""

from dataclasses import dataclass
from typing import NamedTuple

from mlpcore.backends.graph.cutting import count_name, first_name
from mlpcore.backends.graph.nodes import Rows


class Part(NamedTuple):
    """One rank's rows of a batch, which lists those of rank 0 first."""

    own: range
    first: int
    """How many the lower ranks give."""
    total: int
    """How many all ranks give."""

    def inputs(self, axis: Rows) -> dict[str, int]:
        return {first_name(axis): self.first, count_name(axis): self.total}


@dataclass(frozen=True)
class Shards:
    """Each rank's number of rows. They are used up evenly, so that all run out together."""

    lengths: tuple[int, ...]
    rank: int = 0

    def part(self, start: int, stop: int) -> Part:
        """Of the rows from `start` to `stop`, counted over all ranks and any number of passes."""
        (lower_before, before), (lower_after, after) = self._given(start), self._given(stop)
        return Part(range(before, after), lower_after - lower_before, stop - start)

    def _given(self, taken: int) -> tuple[int, int]:
        """How many of the first `taken` rows are the lower ranks', and how many this one's."""
        lower, left = 0, sum(self.lengths)
        for length in self.lengths[: self.rank]:
            lower += (taken - lower) * length // left
            left -= length
        return lower, (taken - lower) * self.lengths[self.rank] // left
