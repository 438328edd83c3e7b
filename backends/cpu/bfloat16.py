"""Products in bfloat16, on processors with an instruction that multiplies two pairs in each lane.

A "paired" matrix has two neighbouring columns in the bits of each float32. To the code that packs
and walks a product's operands it is just a matrix half as wide.
"""

from mlpcore.backends.cpu import ir
from mlpcore.backends.cpu.host import Target
from mlpcore.backends.cpu.ir import Function, Value
from mlpcore.backends.cpu.tile import Tile
from mlpcore.backends.graph.nodes import Graph, Node, Rows, node, rewrite

# Smaller products do not repay the pairing.
_LEAST_SIDE = 48
_HALVES, _FLOATS = "<32 x bfloat>", "<16 x float>"


def at_precision(graph: Graph, precision: str, target: Target) -> Graph:
    """With "bf16", products of a batch and a weight round their operands, and add in float32."""

    def paired(x: Node) -> Node:
        return node("paired", (x,), (x.rows, -(-x.width // 2)), x.dtype)

    def rule(n: Node) -> Node:
        is_forward = n.op == "matmul" and n.attr == "nt" and isinstance(n.rows, Rows)
        if not is_forward or n.dtype != "float32" or min(n.width, n.args[0].width) < _LEAST_SIDE:
            return n
        return node(n.op, tuple(map(paired, n.args)), n.shape, n.dtype, n.attr)

    return rewrite(graph, rule) if precision == "bf16" and target.has_bfloat16 else graph


def write_paired(tile: Tile, n: Node) -> None:
    f, (x,), lanes = tile.f, n.args, tile.lanes
    with tile.count(0, tile.rows) as row:
        for column, width in tile.pieces(x.width, 2 * lanes):
            low, high = (
                tile.load(x.dtype, tile.address(x, row, f.add(column, j)), tile.mask(width - j))
                if j < width
                else ir.splat(lanes, "float", 0)
                for j in (0, lanes)
            )
            halves = f.call(_HALVES, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", high, low)
            pairs = f.convert("bitcast", halves, _FLOATS)
            target = tile.address(n, row, f.over(column, 2))
            tile.store(pairs, target, tile.mask(-(-width // 2)))


def multiply_add(f: Function, a: Value, b: Value, total: Value) -> Value:
    halves = (f.convert("bitcast", pairs, _HALVES) for pairs in (a, b))
    return f.call(_FLOATS, "llvm.x86.avx512bf16.dpbf16ps.512", total, *halves)
