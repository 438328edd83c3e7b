"""Chooses kernels by compiling them: what a card cannot hold is made smaller and tried again."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mlpcore.backends.cuda import toolchain
from mlpcore.backends.cuda.codegen import generate
from mlpcore.backends.cuda.parts import Part
from mlpcore.backends.cuda.plan import Binary, Card
from mlpcore.backends.cuda.source import Memory, Source
from mlpcore.backends.dispatch import DeviceError
from mlpcore.backends.graph.nodes import Node
from mlpcore.backends.graph.schedule import Kernel

MOST_SPILLED_BYTES = 512
"""Of a thread. A few spilled registers cost less than a smaller tile or another launch."""
MOST_MATRICES = 480
"""Every driver takes 4,096 bytes of parameters, and a longer kernel would be slow to compile."""
_TENSOR_COLUMNS = 512


class Fitted(NamedTuple):
    parts: Sequence[Part]
    source: Source
    binary: Binary


class Fitter:
    def __init__(self, parts: Sequence[Part], memory: Memory, card: Card) -> None:
        self.memory, self.card = memory, card
        self._readers: dict[Node, set[Kernel]] = defaultdict(set)
        for part in parts:
            for kernel in part.kernels:
                for n in kernel.reads():
                    self._readers[n].add(kernel)

    def fit(self, parts: Sequence[Part]) -> list[Fitted]:
        """Launches, in order, for parts that are independent and have the same warps."""
        source = self._source(parts)
        if len(source.matrices) > MOST_MATRICES and (halves := _halves(parts)):
            return [fitted for half in halves for fitted in self.fit(half)]
        tried = self._compiled(parts, source)
        needs = tried.binary
        overflows = (
            needs.shared_bytes > self.card.shared_bytes or needs.tensor_columns > _TENSOR_COLUMNS
        )
        if not overflows and needs.spilled_bytes <= MOST_SPILLED_BYTES:
            return [tried]
        smaller = parts if len(parts) > 1 else parts[0].smaller(overflows)
        if overflows and not smaller:
            raise DeviceError(
                f"the smallest kernel needs {needs.shared_bytes:,} bytes of shared memory, "
                f"and the card has {self.card.shared_bytes:,}",
                "use compile=False",
            )
        return [fitted for part in smaller for fitted in self.fit([part])] or [tried]

    def _source(self, parts: Sequence[Part]) -> Source:
        kernels = {kernel for part in parts for kernel in part.kernels}
        stored = {
            n
            for kernel in kernels
            for n in kernel.stores
            if n in self.memory.outputs or self._readers.get(n, set()) - kernels
        }
        return generate(parts, stored, self.memory, self.card)

    def _compiled(self, parts: Sequence[Part], source: Source) -> Fitted:
        tilings = [part.tiling for part in parts]
        # One warp adds up a few numbers with no barrier.
        is_scalar = all(p.axis == 1 and not p.products and p.kernels[0].width == 1 for p in parts)
        request = toolchain.Request(
            source.text,
            source.pointer_parameters,
            1 if is_scalar else tilings[0].warps,
            min(tiling.stages for tiling in tilings),
            min(tiling.registers for tiling in tilings),
            self.card.capability,
        )
        return Fitted(parts, source, toolchain.binary(request))


def _halves(parts: Sequence[Part]) -> list[Sequence[Part]]:
    """None of a single kernel."""
    if middle := len(parts) // 2:
        return [parts[:middle], parts[middle:]]
    return [[half] for half in parts[0].halves()] if len(parts[0].kernels) > 1 else []
