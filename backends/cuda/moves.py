"""Kernels that start by moving elements, or by combining results that other blocks left."""

import numpy as np

from mlpcore.backends.cuda.arithmetic import extreme, filled, neutral, reduced
from mlpcore.backends.cuda.parts import pieces_of
from mlpcore.backends.cuda.tile import Index, Tile
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Axis, Node

_COMBINED_AT_ONCE = 4096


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


def write_combine(tile: Tile, n: Node) -> str:
    """Partial results, in order."""
    (partial,), column, columns = n.args, tile.column(n.width), tile.span(n.width)
    size, wide = min(256, _COMBINED_AT_ONCE // columns), _wide(n)
    total = tile.let(f"tl.broadcast_to({neutral(n.attr, wide)}, [1, {columns}])")
    with tile.source.loop(0, tile.source.count(partial), size) as start:
        row = tile.positions(start, size, 0, partial)
        loaded = tile.load(partial, row, column)
        terms = tile.padded(loaded, size, columns, row, neutral(n.attr, n.dtype))
        term = tile.let(f"{reduced(n.attr, terms, 0, n.dtype)}.to(tl.{wide})")
        both = f"{total} + {term}" if n.attr == "sum" else extreme("maximum", total, term)
        tile.source.line(f"{total} = {both}")
    return tile.let(f"{total} != 0" if n.dtype == "bool" else f"{total}.to(tl.{n.dtype})")


def write_tile_sum(tile: Tile, n: Node) -> str:
    (stack,), column = n.args, tile.column(n.width)
    height = tile.source.count(stack if stack.op == "partial" else stack.rows)
    total = tile.let(filled(0, _wide(n), tile.part.rows, tile.span(n.width)))
    with tile.source.loop(0, height, n.attr) as start:
        at = tile.let(f"{start} + {tile.row.at}")
        term = tile.load(stack, Index(at, tile.let(f"{at} < {height}")), column)
        tile.source.line(f"{total} += {term}.to(tl.{_wide(n)})")
    return tile.let(f"{total}.to(tl.{n.dtype})")


def write_finished_fold(tile: Tile, n: Node) -> str:
    return tile.fold(n.op, pieces_of(n), 1)
