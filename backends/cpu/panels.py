"""Rearranges B for A·Bᵀ: panel by panel, and within one, the vectors of each step together."""

from mlpcore.backends.cpu import ir, unpacked
from mlpcore.backends.cpu.ir import Value
from mlpcore.backends.cpu.layout import Blocking
from mlpcore.backends.cpu.rewrites import is_optional
from mlpcore.backends.cpu.tile import Tile
from mlpcore.backends.graph.nodes import Node


def write_panels(tile: Tile, node: Node) -> None:
    f = tile.f
    if is_optional(node):
        f.return_if(f.compare("eq", unpacked.is_repaid(tile, node), 0))
    assert isinstance(node.rows, int)
    blocking = Blocking.of(node.rows, node.dtype, tile.layout.target)
    lanes, depth, per_panel = blocking.lanes, blocking.depth, blocking.panel_vectors
    group, steps = lanes // depth, -(-node.width // depth)
    with tile.count(0, tile.rows, group) as row:
        vector = f.over(f.add(tile.start, row), group)
        first = f.times(f.over(vector, per_panel), per_panel)
        in_panel = f.least(f.binary("sub", blocking.vectors, first), per_panel)
        base = f.add(f.times(first, steps), f.binary("sub", vector, first))
        # Past the last row, that row again: its lanes are never stored.
        last = f.add(tile.rows, -1)
        sources = [tile.address(node.args[0], f.least(f.add(row, i), last)) for i in range(group)]
        for column, width in tile.pieces(node.width, lanes):
            pointers = [f.offset(source, ir.SCALARS[node.dtype], column) for source in sources]
            square = [tile.load(node.dtype, pointer, tile.mask(width)) for pointer in pointers]
            for i, line in enumerate(_transposed(tile, square, depth)[: -(-width // depth)]):
                place = f.add(base, f.times(f.add(f.over(column, depth), i), in_panel))
                tile.store(line, tile.anywhere(node, 0, f.times(place, lanes)))


def _transposed(tile: Tile, lines: list[Value], unit: int) -> list[Value]:
    """Transpose a square of items `unit` lanes wide, by rounds of interleaving."""
    half, lanes = len(lines) // 2, tile.lanes
    low = [(k // unit // 2) * unit + k % unit + (k // unit % 2) * lanes for k in range(lanes)]
    high = [k + lanes // 2 for k in low]
    for _ in range(len(lines).bit_length() - 1):
        pairs = zip(lines[:half], lines[half:], strict=True)
        lines = [tile.f.shuffle(a, b, order) for a, b in pairs for order in (low, high)]
    return lines
