"""Puts parts in order. Those that need not wait for each other share a launch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set

from mlpcore.backends.cuda.parts import Part
from mlpcore.backends.cuda.source import Memory
from mlpcore.backends.graph.nodes import Node


def apart_from_setup(
    parts: Sequence[Part], memory: Memory, standing: Set[str]
) -> tuple[list[Part], list[Part]]:
    """The parts that give the same while the inputs in `standing` do, and the others."""
    setup: list[Part] = []
    others: list[Part] = []
    settled: set[Node] = set()

    def stands(n: Node) -> bool:
        return n in settled or n.op == "array" or (n.op == "input" and n.attr in standing)

    for part in parts:
        stores = {n for kernel in part.kernels for n in kernel.stores}
        reads = {n for kernel in part.kernels for n in kernel.reads()} - stores
        if all(map(stands, reads)) and stores.isdisjoint(memory.outputs):
            settled |= stores
            setup.append(part)
        else:
            others.append(part)
    return setup, others


def side_by_side(parts: Sequence[Part], memory: Memory) -> Iterator[list[Part]]:
    """Each part goes as late as it can, where it holds up no other: all updates go together."""
    from_end = [0] * len(parts)
    for position in reversed(range(len(parts))):
        for later in range(position + 1, len(parts)):
            is_further = from_end[later] >= from_end[position]
            if is_further and memory.must_follow(parts[later].kernels, parts[position].kernels):
                from_end[position] = from_end[later] + 1
    launches: dict[tuple[int, int], list[Part]] = defaultdict(list)
    for part, distance in zip(parts, from_end, strict=True):
        launches[-distance, part.tiling.warps].append(part)
    # Blocks start in order, so the longest go first.
    for _, group in sorted(launches.items()):
        yield sorted(group, key=lambda part: not part.products)
