"""Writes parts as one Triton kernel, whose blocks are shared out among them."""

from collections.abc import Callable, Sequence, Set

from mlpcore.backends.cuda import moves, products
from mlpcore.backends.cuda.arithmetic import RULES
from mlpcore.backends.cuda.parts import Part
from mlpcore.backends.cuda.source import Memory, Source
from mlpcore.backends.cuda.tile import Tile
from mlpcore.backends.graph.nodes import Node, ordered
from mlpcore.backends.graph.schedule import Kernel

HEADS: dict[str, Callable[[Tile, Node], str]] = {
    "matmul": products.write_matmul,
    "sliced_product": products.write_sliced_product,
    "scatter_add": products.write_scatter_add,
    "gather": moves.write_gather,
    "transpose": moves.write_transpose,
    "columns": moves.write_columns,
    "concat": moves.write_concat,
    "combine": moves.write_combine,
    "tile_sum": moves.write_tile_sum,
    "sum": moves.write_finished_fold,
    "max": moves.write_finished_fold,
}


def generate(parts: Sequence[Part], stored: Set[Node], memory: Memory, precision: str) -> Source:
    """Of the parts' results, only those in `stored` leave the registers."""
    source = Source(memory)
    block = source.let("tl.program_id(0)")
    if len(parts) == 1:
        _write_part(Tile(source, parts[0], block, precision), stored)
        return source
    for part in parts:
        blocks = f"(({source.count(part.axis)} - 1) // {part.rows} + 1) * {part.across}"
        with source.indented(f"if ({block} >= 0) & ({block} < {blocks})"):
            _write_part(Tile(source, part, block, precision), stored)
        block = source.let(f"{block} - {blocks}")
    return source


def _write_part(tile: Tile, stored: Set[Node]) -> None:
    memory, overwriting = tile.source.memory, []
    for kernel in tile.part.kernels:
        _compute(tile, kernel)
        for n in kernel.stores:
            if memory.name(n) in memory.in_place:
                overwriting.append(n)
            elif n in stored:
                tile.store(n)
    if overwriting:
        # Several warps may each load the same old element, and all must have it before it goes.
        tile.source.line("tl.debug_barrier()")
    for n in overwriting:
        tile.store(n)


def _compute(tile: Tile, kernel: Kernel) -> None:
    def is_given(n: Node) -> bool:
        return n in tile.held or n not in kernel.computes

    for n in ordered(kernel.stores, lambda n: is_given(n) or n is kernel.head):
        if is_given(n):
            continue
        if n is kernel.head:
            tile.held[n] = HEADS[n.op](tile, n)
        elif n.op == "partial":
            tile.held[n] = tile.fold(n.attr, n.args[0], 0)
        elif n.op in ("sum", "max"):
            tile.held[n] = tile.fold(n.op, n.args[0], 1)
        else:
            tile.held[n] = tile.let(RULES[n.op](n, *map(tile.value, n.args)))
