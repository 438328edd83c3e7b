"""Lets a short batch's sweeps add up partial sums for themselves, which saves a launch each."""

from collections.abc import Sequence, Set
from dataclasses import replace

from mlpcore.backends.cuda.parts import Part, side_reads
from mlpcore.backends.cuda.scale import SHORT
from mlpcore.backends.cuda.source import Memory
from mlpcore.backends.graph.nodes import Node, Rows, ordered
from mlpcore.backends.graph.schedule import POINTWISE, Kernel


def in_readers(parts: Sequence[Part], memory: Memory) -> list[Part]:
    """The part that a sweep would have waited for stays, for its other readers."""
    result = list(parts)
    for position, part in enumerate(parts):
        is_short = part.scale.rows(part.axis) * part.scale.members <= SHORT
        if not (isinstance(part.axis, Rows) and is_short) or part.products:
            continue
        earlier = reversed(range(position))
        last = next((i for i in earlier if memory.must_follow(part.kernels, parts[i].kernels)), 0)
        work = {n for kernel in parts[last].kernels for n in kernel.computes if _is_repeatable(n)}
        if not any(n.op == "combine" for n in work):
            continue
        kernels = [_computing(kernel, work) for kernel in part.kernels]
        if not any(memory.must_follow(kernels, p.kernels) for p in parts[last:position]):
            result[position] = Part.of(part.axis, kernels, part.scale, part.precision)
    return result


def _is_repeatable(n: Node) -> bool:
    """Whether any block can work it out, for its own columns."""
    return n.rows == 1 and (n.op in POINTWISE or n.op == "combine")


def _computing(kernel: Kernel, work: Set[Node]) -> Kernel:
    """With as much of `work` as it needs. A head's operands must come from memory."""
    own = work - set(kernel.head.args if kernel.head else ())
    needed = own & set(ordered(side_reads(kernel), lambda n: n not in own))
    return replace(kernel, computes=kernel.computes | needed)
