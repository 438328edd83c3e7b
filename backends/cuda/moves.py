"""Kernels that start by moving elements, or by combining results that other blocks left."""

from collections.abc import Iterable

import numpy as np

from mlpcore.backends.cuda.arithmetic import extreme, filled, neutral, reduced
from mlpcore.backends.cuda.rewrites import AT_ONCE
from mlpcore.backends.cuda.tile import Index, Tile
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Axis, Node

_COMBINED_AT_ONCE = 2048


def within(tile: Tile, index: str, rows: Axis) -> str:
    """An index forced inside its table, so that no input can reach other memory."""
    return tile.let(f"tl.minimum(tl.maximum({index}, 0), {tile.source.count(rows)} - 1)")


def write_gather(tile: Tile, n: Node) -> str:
    table, index = n.args
    row = Index(within(tile, tile.value(index), table.rows))
    return tile.load(table, row, tile.column(n.width))


def write_transpose(tile: Tile, n: Node) -> str:
    return tile.load(n.args[0], tile.column(n.width), tile.row)


def write_columns(tile: Tile, n: Node) -> str:
    picked = tile.value(prim.array(np.array([n.attr], np.int32)))
    return tile.load(n.args[0], tile.row, Index(picked, tile.column(n.width).inside))


def write_concat(tile: Tile, n: Node) -> str:
    joined, start = filled(0, n.dtype), 0
    for piece in n.args:
        at = tile.let(f"{tile.column(n.width).at} - {start}")
        inside = tile.let(f"({at} >= 0) & ({at} < {piece.width})")
        loaded = tile.load(piece, tile.row, Index(at, inside))
        joined = tile.let(f"tl.where({inside}, {loaded}, {joined})")
        start += piece.width
    return joined


def _wide(n: Node) -> str:
    """Floats are added as doubles, since there may be millions."""
    return "float64" if n.dtype in prim.FLOATS else "int64"


def _partials(tile: Tile, partial: Node, start: str | int) -> str:
    columns = tile.span(partial.width)
    row = tile.positions(start, _partial_rows(tile, partial), 0, partial)
    loaded = tile.load(partial, row, tile.column(partial.width))
    padding = neutral(partial.attr, partial.dtype)
    return tile.padded(loaded, _partial_rows(tile, partial), columns, row, padding)


def _partial_rows(tile: Tile, partial: Node) -> int:
    rows, width = partial.args[0].shape
    is_small = isinstance(rows, int) and rows * width <= 32 * _COMBINED_AT_ONCE
    return min(32 if is_small else 256, max(1, _COMBINED_AT_ONCE // tile.span(partial.width)))


def _folded(tile: Tile, partial: Node, terms: str) -> str:
    return tile.let(f"{reduced(partial.attr, terms, 0, partial.dtype)}.to(tl.{_wide(partial)})")


def first_partials(tile: Tile, partials: Iterable[Node]) -> None:
    """The first results of each are usually all. Ahead of any loop, their waits overlap."""
    loaded = {partial: _partials(tile, partial, 0) for partial in dict.fromkeys(partials)}
    tile.held |= {partial: _folded(tile, partial, terms) for partial, terms in loaded.items()}


def write_combine(tile: Tile, n: Node) -> str:
    """Partial results, in order."""
    (partial,) = n.args
    size, total = _partial_rows(tile, partial), tile.let(tile.held[partial])
    with tile.source.loop(size, tile.source.count(partial), size) as start:
        term = _folded(tile, partial, _partials(tile, partial, start))
        both = f"{total} + {term}" if n.attr == "sum" else extreme("maximum", total, term)
        tile.source.line(f"{total} = {both}")
    return tile.let(f"{total} != 0" if n.dtype == "bool" else f"{total}.to(tl.{n.dtype})")


def write_segment_sum(tile: Tile, n: Node) -> str:
    (segments,), column = n.args, tile.column(n.width)
    inside = tile.let(f"{column.at} < {n.attr}")
    starts = range(0, segments.width, n.attr)
    terms = (tile.load(segments, tile.row, Index(f"({column.at} + {s})", inside)) for s in starts)
    return tile.let(" + ".join(terms))


def write_tile_sum(tile: Tile, n: Node) -> str:
    (stack,), column = n.args, tile.column(n.width)
    height = stack if stack.op == "partial" else stack.rows
    terms = min(AT_ONCE, -(-height // n.attr)) if isinstance(height, int) else AT_ONCE
    total = tile.let(filled(0, _wide(n), tile.rows, tile.span(n.width)))
    end = tile.source.count(height)
    with tile.source.loop(0, end, terms * n.attr) as start:
        rows = [tile.let(f"{start} + {i * n.attr} + {tile.row.at}") for i in range(terms)]
        loaded = [tile.load(stack, Index(at, f"({at} < {end})"), column) for at in rows]
        tile.source.line(f"{total} += ({' + '.join(loaded)}).to(tl.{_wide(n)})")
    return tile.let(f"{total}.to(tl.{n.dtype})")
