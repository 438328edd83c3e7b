"""The processes that train one model together: here just one, and in `mpi.py` several."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from mlpcore.backends import programs
from mlpcore.backends.dispatch import Place
from mlpcore.backends.graph.nodes import Graph

T = TypeVar("T")


class Ranks:
    """Every rank must call these methods in the same order."""

    rank, size = 0, 1
    key: object = None
    """Equal where the same programs serve."""

    def working(self) -> AbstractContextManager[None]:
        """Around all that they do together, so that an error on one ends it on all."""
        return nullcontext()

    def in_step(self) -> AbstractContextManager[None]:
        """Around a run of a program from `build`. Entering it fails on all ranks or on none."""
        return nullcontext()

    def gather(self, value: T) -> list[T]:
        """Every rank's value."""
        return [value]

    def build(
        self,
        graph: Graph,
        place: Place,
        compiled: programs.Compiled,
        state: frozenset[str],
        in_place: frozenset[str] = frozenset(),
    ) -> programs.Program:
        """A program whose batch is the rows of all ranks."""
        return programs.build(graph, place, compiled, state, in_place)

    def require_same(self, facts: Mapping[str, object]) -> None:
        """The keys complete the sentence "the ranks differ in ..."."""
        first, *others = self.gather(facts)
        for rank, theirs in enumerate(others, 1):
            for name, value in first.items():
                if theirs.get(name) != value:
                    raise ValueError(
                        f"the ranks differ in {name}: rank 0 has {value!s:.200}, "
                        f"and rank {rank} has {theirs.get(name)!s:.200}"
                    )


ALONE = Ranks()


def ranks_of(comm: Any) -> Ranks:
    if comm is None:
        return ALONE
    from mlpcore.training.mpi import MPIRanks

    ranks = MPIRanks(comm)
    return ranks if ranks.size > 1 else ALONE
