"""Which memory a long product takes over from other cores, for later kernels to write.

A core must make every other one drop a cache line before it can write to it. That wait would be
most of a brief kernel's time, but costs a long product nothing. Claims are only prefetches, so no
result depends on them.
"""

from collections import defaultdict
from collections.abc import Container

from mlpcore.backends.cpu.rewrites import is_optional
from mlpcore.backends.graph.nodes import Node, Shape
from mlpcore.backends.graph.schedule import POINTWISE, Kernel, Schedule

# Below this many terms a block ends before anything fetched for it could arrive.
_LEAST_TERMS = 64
_MOST_CLAIMS = 2


def is_long_product(kernel: Kernel) -> bool:
    if kernel.head is None or kernel.head.op != "matmul":
        return False
    a = kernel.head.args[0]
    terms = a.rows if kernel.head.attr == "tn" else a.width
    return not isinstance(terms, int) or terms >= _LEAST_TERMS


def claims(planned: Schedule, shared: Container[Node]) -> dict[Kernel, list[Node]]:
    """For each long product, values of its own shape. Only `shared` ones leave their tile."""
    found: dict[Kernel, list[Node]] = defaultdict(list)
    latest: dict[Shape, Kernel] = {}
    panels: dict[str | None, Node] = {}
    names = {result: name for name, result in planned.outputs.items()}
    for _, kernel in planned.kernels():
        head = kernel.head
        if head and head.op == "panels" and is_optional(head) and head.args[0].op == "input":
            panels[head.args[0].attr] = head
        elif head and is_long_product(kernel):
            latest[head.shape] = kernel
            # The next step begins by packing the weight that this one updates.
            found[kernel] += [panels[names[n]] for n in kernel.stores if names.get(n) in panels]
        else:
            for n in kernel.stores:
                if n in shared and n.op in POINTWISE and n.shape in latest:
                    found[latest[n.shape]].append(n)
    return {kernel: nodes[:_MOST_CLAIMS] for kernel, nodes in found.items()}
