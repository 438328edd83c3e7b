"""Each elementwise primitive and reduction as a Triton expression."""

from collections.abc import Callable

import numpy as np

from mlpcore.backends.cuda.splits import BFLOAT16, TF32
from mlpcore.backends.graph.nodes import Node
from mlpcore.backends.graph.primitives import FLOATS, TRANSCENDENTAL

Rule = Callable[..., str]


def filled(value: float, dtype: str, rows: int = 1, columns: int = 1) -> str:
    if dtype == "bool":
        return f"({filled(int(value), 'int32', rows, columns)} != 0)"
    if dtype not in FLOATS:
        return f"tl.full([{rows}, {columns}], {int(value)}, tl.{dtype})"
    with np.errstate(over="ignore"):
        rounded = np.array(value, dtype)
    bits = rounded.view(dtype.replace("float", "int"))
    if not bits or np.finfo(dtype).tiny <= abs(rounded) < np.inf:
        return f"tl.full([{rows}, {columns}], {float(rounded)!r}, tl.{dtype})"
    # As bits, since a literal would lose NaN, infinity and the sign of zero.
    return f"{filled(bits.item(), bits.dtype.name, rows, columns)}.to(tl.{dtype}, bitcast=True)"


def neutral(op: str, dtype: str) -> str:
    """What changes neither a "sum" nor a "max"."""
    if op == "sum" or dtype == "bool":
        return filled(0, dtype)
    return filled(-np.inf if dtype in FLOATS else np.iinfo(dtype).min, dtype)


def reduced(op: str, x: str, axis: int | None, dtype: str) -> str:
    if dtype == "bool":
        return f"({reduced(op, f'{x}.to(tl.int32)', axis, 'int32')} != 0)"
    result = f"tl.{op}({x}, {axis}, keep_dims=True)"
    if op == "max" and dtype in FLOATS:
        # tl.max passes over NaN.
        nans = f"tl.where({x} != {x}, {x}, {filled(0, dtype)})"
        return f"({result} + {reduced('sum', nans, axis, dtype)})"
    return result


def extreme(name: str, a: str, b: str) -> str:
    return f"tl.{name}({a}, {b}, propagate_nan=tl.PropagateNan.ALL)"


def _form(template: str) -> Rule:
    return lambda n, *args: template.format(*args)


def _estimate(n: Node, *args: str) -> str:
    registers = ", ".join(f"${position}" for position in range(len(args) + 1))
    text = f'"{n.attr}.f32 {registers};", "=r{",r" * len(args)}"'
    return f"tl.inline_asm_elementwise({text}, [{', '.join(args)}], tl.float32, True, 1)"


def _negative(n: Node, x: str) -> str:
    # Triton's minus may subtract from zero, which gives 0.0 for −0.0.
    return f"{x} * {filled(-1, n.dtype)}" if n.dtype in FLOATS else f"{filled(0, n.dtype)} - {x}"


def _fma(n: Node, a: str, b: str, c: str) -> str:
    a, c = (x if sign > 0 else _negative(n, x) for x, sign in zip((a, c), n.attr, strict=True))
    return f"tl.fma({a}, {b}, {c})"


def _shift(symbol: str) -> Rule:
    def rule(n: Node, x: str, count: str) -> str:
        bits, by = np.iinfo(n.dtype).bits, n.args[1]
        if by.op == "constant" and 0 <= by.attr < bits:
            return f"{x} {symbol} {count}"
        # A shift by the full width is undefined, so that one is made in two.
        last, one = filled(bits - 1, n.dtype), filled(1, n.dtype)
        within = f"({count} >= 0) & ({count} <= {last})"
        return f"tl.where({within}, {x} {symbol} {count}, {x} {symbol} {last} {symbol} {one})"

    return rule


def _astype(n: Node, x: str) -> str:
    if n.attr in (TF32, BFLOAT16):  # its leading bits: rounded for the one, cut off for the other
        half, mask = (1 << 12, -1 << 13) if n.attr == TF32 else (0, -1 << 16)
        bits = f"({x}.to(tl.int32, bitcast=True) + {half}) & {mask}"
        return f"({bits}).to(tl.float32, bitcast=True)"
    return f"{x} != 0" if n.dtype == "bool" else f"{x}.to(tl.{n.dtype})"


def _from_library(n: Node, *args: str) -> str:
    return f"libdevice.{n.op}({', '.join(args)})"


RULES: dict[str, Rule] = {
    "add": _form("{} + {}"),
    "subtract": _form("{} - {}"),
    "multiply": _form("{} * {}"),
    "divide": _form("{} / {}"),
    "fma": _fma,
    "negative": _negative,
    "abs": _form("tl.abs({})"),
    "maximum": lambda n, a, b: extreme(n.op, a, b),
    "minimum": lambda n, a, b: extreme(n.op, a, b),
    "sqrt": _form("tl.sqrt({})"),
    "estimate": _estimate,
    "floor": _form("tl.floor({})"),
    "round": _form("libdevice.rint({})"),
    "less": _form("{} < {}"),
    "less_equal": _form("{} <= {}"),
    "equal": _form("{} == {}"),
    "bitwise_and": _form("{} & {}"),
    "bitwise_or": _form("{} | {}"),
    "bitwise_xor": _form("{} ^ {}"),
    "bitwise_left_shift": _shift("<<"),
    "bitwise_right_shift": _shift(">>"),
    "where": _form("tl.where({}, {}, {})"),
    "astype": _astype,
    "broadcast": _form("{}"),
    **dict.fromkeys(TRANSCENDENTAL | {"copysign"}, _from_library),
}
