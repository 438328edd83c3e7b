"""Writes parts as one Triton kernel, whose blocks are shared out among them."""

from collections.abc import Callable, Sequence, Set

from mlpcore.backends.cuda import moves, products
from mlpcore.backends.cuda.parts import Finishing, Part, side_reads
from mlpcore.backends.cuda.plan import Card
from mlpcore.backends.cuda.rewrites import is_of_whole_tile
from mlpcore.backends.cuda.source import Memory, Source
from mlpcore.backends.cuda.tile import Tile
from mlpcore.backends.graph.nodes import Node, ordered
from mlpcore.backends.graph.schedule import Kernel

HEADS: dict[str, Callable[[Tile, Node], str]] = {
    "matmul": products.write_matmul,
    "sliced_product": products.write_sliced_product,
    "segmented_product": products.write_segmented_product,
    "segment_sum": moves.write_segment_sum,
    "scatter_add": products.write_scatter_add,
    "gather": moves.write_gather,
    "transpose": moves.write_transpose,
    "columns": moves.write_columns,
    "concat": moves.write_concat,
    "combine": moves.write_combine,
    "tile_sum": moves.write_tile_sum,
}
_MOST_FETCHED_EARLY = 8192


def generate(parts: Sequence[Part], stored: Set[Node], memory: Memory, card: Card) -> Source:
    """Of the parts' results, only those in `stored` leave the registers."""
    source = Source(memory, for_team=parts[0].scale.members > 1)
    if card.overlaps_launches:
        source.line("gdc_wait()")
    block = source.let("tl.program_id(0)")
    if len(parts) == 1:
        _write_part(Tile(source, parts[0], block), stored)
        return source
    for part in parts:
        blocks = f"(({source.count(part.axis)} - 1) // {part.tiling.rows} + 1) * {part.across}"
        with source.indented(f"if ({block} >= 0) & ({block} < {blocks})"):
            _write_part(Tile(source, part, block), stored)
        block = source.let(f"{block} - {blocks}")
    return source


def _write_part(tile: Tile, stored: Set[Node]) -> None:
    memory, overwriting = tile.source.memory, []
    _fetch_early(tile)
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


def _fetch_early(tile: Tile) -> None:
    """A small tile's time is that of its trips to memory, so they are all started together."""
    kernels = tile.part.kernels
    made = {n for kernel in kernels for n in kernel.stores}
    combined = {n.args[0] for kernel in kernels for n in kernel.computes if n.op == "combine"}
    wanted = {
        n: tile.span(n.width) * (1 if n.rows == 1 else tile.rows)
        for kernel in kernels
        for n in side_reads(kernel)
        if n not in made and n not in combined
    }
    if len(tile.part.products) < 2 and sum(wanted.values()) <= _MOST_FETCHED_EARLY:
        for n in wanted:
            tile.value(n)
    moves.first_partials(tile, (n for kernel in kernels for n in kernel.reads() if n in combined))


def _compute(tile: Tile, kernel: Kernel) -> None:
    if isinstance(kernel, Finishing):
        (fold,) = kernel.stores
        whole = tile.fold(fold.op, kernel.pieces, 1)
        # This changes no number. Without it, Triton spreads the result over a wide row in the
        # layout of the few pieces, and then moves all of that row through shared memory.
        tile.held[fold] = tile.let(f"tl.reshape(tl.sum({whole}, 1), [{tile.rows}, 1])")
        return

    def is_given(n: Node) -> bool:
        return n in tile.held or n not in kernel.computes

    for n in ordered(kernel.stores, lambda n: is_given(n) or n.op in HEADS):
        if is_given(n):
            continue
        if n.op in HEADS:
            tile.held[n] = HEADS[n.op](tile, n)
        elif n.op == "partial":
            tile.held[n] = tile.fold(n.attr, n.args[0], None if is_of_whole_tile(n) else 0)
        elif n.op in ("sum", "max"):
            tile.held[n] = tile.fold(n.op, n.args[0], 1)
        else:
            tile.held[n] = tile.compute(n, [tile.value(arg) for arg in n.args])
