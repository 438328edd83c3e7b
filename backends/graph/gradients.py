"""Derivatives as a transformation of the graph. They are graphs too, so any order works."""

import math
from collections.abc import Callable, Sequence

from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Node, ordered
from mlpcore.backends.graph.recorded import Recorded

Shares = Sequence[Recorded | None]


def gradients(output: Node, inputs: Sequence[Node], seed: Node | None = None) -> list[Node]:
    """The derivatives of sum(seed · output) by each input. The seed defaults to ones."""
    nodes = ordered([output])
    varying = set(inputs)
    for node in nodes:
        if node.dtype in prim.FLOATS and node.op not in FLAT and not varying.isdisjoint(node.args):
            varying.add(node)
    total = {output: prim.broadcast(seed or prim.constant(1, output.dtype), output.shape)}
    for node in reversed(nodes):
        if node not in total or node.op in FLAT or varying.isdisjoint(node.args):
            continue
        shares = RULES[node.op](*map(Recorded, (total[node], node, *node.args)))
        for arg, share in zip(node.args, shares, strict=True):
            if share is not None and arg in varying:
                part = _unbroadcast(share.node, arg)
                total[arg] = prim.elementwise("add", total[arg], part) if arg in total else part
    return [total.get(x) or prim.full(x.shape, 0, x.dtype) for x in inputs]


def tangent(output: Node, source: Node, direction: Node) -> Node:
    """How `output` moves as `source` moves along `direction`.

    The backward pass is linear in its seed, so its derivative by that seed runs forward.
    """
    seed = prim.input_("/seed", output.shape, output.dtype)
    return gradients(gradients(output, [source], seed)[0], [seed], direction)[0]


def crosses_rows(output: Node, source: Node) -> bool:
    """Whether a row of `output` depends on other rows of `source` than its own."""
    reached = {source}
    for node in ordered([output]):
        if not reached.isdisjoint(node.args):
            reached.add(node)
            if node.rows != source.rows or (node.op == "gather" and node.args[0] in reached):
                return True
    return False


def _unbroadcast(share: Node, arg: Node) -> Node:
    for axis in (1, 0):
        if arg.shape[axis] == 1:
            share = prim.reduce("sum", share, axis)
    return prim.broadcast(prim.astype(share, arg.dtype), arg.shape)


def _choose(condition: Recorded, g: Recorded) -> tuple[Recorded, Recorded]:
    return xp.where(condition, g, 0), xp.where(condition, 0, g)


def _pow(g: Recorded, out: Recorded, x: Recorded, y: Recorded) -> Shares:
    by_base = y * xp.pow(x, xp.where(y == 0, 0, y - 1))
    return g * by_base, g * out * xp.log(xp.where(x == 0, 1, x))


def _max(g: Recorded, out: Recorded, x: Recorded) -> Shares:
    ties = xp.astype(x == out, x.dtype)
    return (ties * (g / xp.sum(ties, out.node.attr, keepdims=True)),)


def _matmul(g: Recorded, out: Recorded, a: Recorded, b: Recorded) -> Shares:
    products = {
        "nn": (("nt", g, b), ("tn", a, g)),
        "nt": (("nn", g, b), ("tn", g, a)),
        "tn": (("nt", b, g), ("nn", a, g)),
    }[out.node.attr]
    return [Recorded(prim.matmul(form, left.node, right.node)) for form, left, right in products]


def _columns(g: Recorded, out: Recorded, x: Recorded) -> Shares:
    """Send each column back to where it came from, in a further round for each repeat."""
    zero = out.node.width
    padded = prim.concat([g.node, prim.full((g.node.rows, 1), 0, g.node.dtype)])
    readers: list[list[int]] = [[] for _ in range(x.node.width)]
    for position, source in enumerate(out.node.attr):
        readers[source].append(position)
    rounds = [
        Recorded(prim.columns(padded, [each[i] if i < len(each) else zero for each in readers]))
        for i in range(max(map(len, readers)))
    ]
    return (sum(rounds[1:], rounds[0]),)


def _concat(g: Recorded, out: Recorded, *parts: Recorded) -> Shares:
    shares, start = [], 0
    for part in parts:
        shares.append(g[:, start : start + part.node.width])
        start += part.node.width
    return shares


# Primitives through which no gradient flows.
FLAT = (
    prim.GIVEN
    | prim.IMPLICIT
    | prim.COMPARISONS
    | prim.BITWISE
    | {"floor", "round", "stop_gradient"}
)

# From the result's gradient, the result and the operands, a rule gives each operand's share.
RULES: dict[str, Callable[..., Shares]] = {
    "add": lambda g, out, a, b: (g, g),
    "subtract": lambda g, out, a, b: (g, -g),
    "multiply": lambda g, out, a, b: (g * b, g * a),
    "divide": lambda g, out, a, b: (g / b, -(g / b) * out),
    "negative": lambda g, out, x: (-g,),
    "abs": lambda g, out, x: (g * xp.sign(x),),
    "copysign": lambda g, out, x, y: (g * xp.sign(x) * xp.sign(out), None),
    # A tie goes to the second operand. Testing the result spares storing the first.
    "maximum": lambda g, out, a, b: _choose(out > b, g),
    "minimum": lambda g, out, a, b: _choose(out < b, g),
    "where": lambda g, out, condition, a, b: (None, *_choose(condition, g)),
    "sqrt": lambda g, out, x: (0.5 * g / out,),
    "exp": lambda g, out, x: (g * out,),
    "expm1": lambda g, out, x: (g * xp.exp(x),),
    "log": lambda g, out, x: (g / x,),
    "log1p": lambda g, out, x: (g / (1 + x),),
    "tanh": lambda g, out, x: (g * (1 - out * out),),
    "erf": lambda g, out, x: (g * (2 / math.sqrt(math.pi) * xp.exp(-x * x)),),
    "sin": lambda g, out, x: (g * xp.cos(x),),
    "cos": lambda g, out, x: (-g * xp.sin(x),),
    "atan2": lambda g, out, y, x: (g * x / (x * x + y * y), -g * y / (x * x + y * y)),
    "pow": _pow,
    "astype": lambda g, out, x: (g,),
    "broadcast": lambda g, out, x: (g,),
    "sum": lambda g, out, x: (xp.broadcast_to(g, x.shape),),
    "max": _max,
    "matmul": _matmul,
    "transpose": lambda g, out, x: (g.T,),
    "columns": _columns,
    "concat": _concat,
    "gather": lambda g, out, table, index: (
        Recorded(prim.scatter_add(g.node, index.node, table.node.rows)),
        None,
    ),
    "scatter_add": lambda g, out, values, index: (Recorded(prim.gather(g.node, index.node)), None),
}
