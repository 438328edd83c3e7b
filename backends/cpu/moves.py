"""Kernels that move elements, and the one that combines partial reductions."""

from collections.abc import Iterator

from mlpcore.backends.cpu import ir
from mlpcore.backends.cpu.ir import Int, Value
from mlpcore.backends.cpu.layout import LINE_BYTES, itemsize
from mlpcore.backends.cpu.sweeps import fold, neutral
from mlpcore.backends.cpu.tile import Tile, stored_type
from mlpcore.backends.graph.nodes import Node
from mlpcore.backends.graph.primitives import FLOATS
from mlpcore.backends.graph.schedule import GRAIN

_ROWS_AHEAD = 6


def _copy(tile: Tile, dtype: str, source: Value, target: Value, count: int, step: int = 1) -> None:
    """`count` elements, which lie `step` apart in the source."""
    f, type_ = tile.f, stored_type(dtype)
    if step == 1 and count > 1:
        for at, width in tile.pieces(count, tile.lanes):
            piece = tile.load(dtype, f.offset(source, type_, at), tile.mask(width))
            tile.store(piece, f.offset(target, type_, at), tile.mask(width))
    else:
        with tile.count(0, count) as at:
            item = f.load(type_, f.offset(source, type_, f.times(at, step)))
            f.store(item, f.offset(target, type_, at))


def _runs(picked: tuple[int, ...]) -> Iterator[tuple[int, int, int]]:
    """Positions as evenly spaced runs: where each starts in the list, its length and its step."""
    start = 0
    while start < len(picked):
        end = start + 1
        step = picked[end] - picked[start] if end < len(picked) else 1
        while end < len(picked) and picked[end] - picked[end - 1] == step:
            end += 1
        yield start, end - start, step
        start = end


def write_columns(tile: Tile, node: Node) -> None:
    with tile.count(0, tile.rows) as row:
        for start, count, step in _runs(node.attr):
            source = tile.address(node.args[0], row, node.attr[start])
            _copy(tile, node.dtype, source, tile.address(node, row, start), count, step)


def write_concat(tile: Tile, node: Node) -> None:
    with tile.count(0, tile.rows) as row:
        start = 0
        for part in node.args:
            target = tile.address(node, row, start)
            _copy(tile, node.dtype, tile.address(part, row), target, part.width)
            start += part.width


def write_transpose(tile: Tile, node: Node) -> None:
    (x,) = node.args
    with tile.count(0, tile.rows) as row:
        source = tile.anywhere(x, 0, tile.f.add(tile.start, row))
        _copy(tile, node.dtype, source, tile.address(node, row), node.width, tile.layout.stride(x))


def _index(tile: Tile, pointer: Value, table: Node) -> Int:
    """A stored index, forced inside the table so that no input can reach other memory."""
    f = tile.f
    return f.clamp(f.load("i64", pointer), 0, f.add(tile.length(table.rows), -1))


def write_gather(tile: Tile, node: Node) -> None:
    f, (table, index) = tile.f, node.args
    with tile.count(0, tile.rows) as row:
        soon = f.least(f.add(row, _ROWS_AHEAD), f.add(tile.rows, -1))
        ahead = tile.anywhere(table, _index(tile, tile.address(index, soon), table))
        with tile.count(0, min(node.width * itemsize(node.dtype), 1024), LINE_BYTES) as byte:
            f.prefetch(f.offset(ahead, "i8", byte))
        source = tile.anywhere(table, _index(tile, tile.address(index, row), table))
        _copy(tile, node.dtype, source, tile.address(node, row), node.width)


def write_scatter_add(tile: Tile, node: Node) -> None:
    """Each tile of the result takes its own rows from the whole batch, in order."""
    f, (values, index) = tile.f, node.args
    with tile.count(0, tile.rows) as row:
        for column, width in tile.pieces(node.width, tile.lanes):
            zeros = ir.splat(tile.lanes, ir.SCALARS[node.dtype], 0)
            tile.store(zeros, tile.address(node, row, column), tile.mask(width))
    with tile.count(0, tile.length(values.rows)) as source:
        row = f.binary("sub", _index(tile, tile.anywhere(index, source), node), tile.start)
        with f.when(f.compare("ult", row, tile.rows)):
            for column, width in tile.pieces(node.width, tile.lanes):
                target, mask = tile.address(node, row, column), tile.mask(width)
                term = tile.load(node.dtype, tile.anywhere(values, source, column), mask)
                tile.store(
                    f.binary("fadd", tile.load(node.dtype, target, mask), term), target, mask
                )


def write_combine(tile: Tile, node: Node) -> None:
    """Partial results, in order. Floats are added as doubles, since there may be millions."""
    f, (partial,) = tile.f, node.args
    wide = "double" if node.dtype in FLOATS else "i64"
    count = f.over_up(tile.length(partial.rows), GRAIN)
    for column, width in tile.pieces(node.width, tile.lanes):
        total = [neutral(node, tile.lanes, wide)]
        with f.loop(0, count, carried=total) as row:
            term = tile.load(node.dtype, tile.anywhere(partial, row, column), tile.mask(width))
            total[0] = fold(f, node, total[0], f.convert("fpext", term, total[0].type))
        result = f.convert("fptrunc", total[0], term.type)
        tile.store(result, tile.address(node, 0, column), tile.mask(width))
