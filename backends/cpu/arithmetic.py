"""Each elementwise primitive as instructions on vectors."""

from collections.abc import Callable, Sequence

from mlpcore.backends.cpu import ir
from mlpcore.backends.cpu.expansions import EXPANSIONS, LARGEST_ANGLE, expansion
from mlpcore.backends.cpu.host import Target
from mlpcore.backends.cpu.ir import Function, Value
from mlpcore.backends.graph.nodes import Node, ordered
from mlpcore.backends.graph.primitives import FLOATS

Rule = Callable[..., Value]
_WHOLE_REGISTERS = {"<16 x float>": "ps", "<8 x double>": "pd"}  # of AVX-512


def _by_kind(node: Node, floating: str, signed: str, unsigned: str | None = None) -> str:
    dtype = node.args[0].dtype
    return floating if dtype in FLOATS else signed if dtype[0] == "i" else unsigned or signed


def _binary(floating: str, signed: str) -> Rule:
    return lambda f, node, a, b: f.binary(_by_kind(node, floating, signed), a, b)


def _compare(*tests: str) -> Rule:
    return lambda f, node, a, b: f.compare(_by_kind(node, *tests), a, b)


def _intrinsic(name: str) -> Rule:
    return lambda f, node, *args: f.intrinsic(name, *args)


def _negative(f: Function, x: Value) -> Value:
    if x.scalar in ("float", "double"):
        return f.let(x.type, f"fneg {x}")
    return f.binary("sub", ir.splat(x.lanes, x.scalar, 0), x)


def _abs(f: Function, node: Node, x: Value) -> Value:
    if node.dtype in FLOATS:
        return f.intrinsic("fabs", x)
    return x if node.dtype[0] == "u" else f.intrinsic("abs", x, Value("i1", "0"))


def larger(f: Function, a: Value, b: Value, test: str = "gt") -> Value:
    """The maximum of floats or signed integers (with "lt", the minimum). NaN wins."""
    if a.scalar not in ("float", "double"):
        return f.select(f.compare("s" + test, a, b), a, b)
    return f.select(f.compare("uno", a, a), a, f.select(f.compare("o" + test, a, b), a, b))


def _extreme(test: str) -> Rule:
    def rule(f: Function, node: Node, a: Value, b: Value) -> Value:
        if node.dtype == "uint32":
            return f.select(f.compare("u" + test, a, b), a, b)
        for bound, (fixed, x) in zip(node.args, ((a, b), (b, a)), strict=True):
            if node.dtype in FLOATS and bound.op == "constant" and bound.attr == bound.attr:
                # One instruction, and a NaN in x still comes through.
                return f.select(f.compare("o" + test, fixed, x), fixed, x)
        return larger(f, a, b, test)

    return rule


def _shift(signed: str, unsigned: str) -> Rule:
    def rule(f: Function, node: Node, x: Value, count: Value) -> Value:
        # LLVM leaves a shift by the full width undefined, so make it in two halves.
        bits, op = int(x.scalar[1:]), _by_kind(node, "", signed, unsigned)
        if node.args[1].op == "constant" and 0 <= node.args[1].attr < bits:
            return f.binary(op, x, count)
        count = f.intrinsic("umin", count, ir.splat(x.lanes, x.scalar, bits))
        half = f.binary("lshr", count, ir.splat(x.lanes, x.scalar, 1))
        return f.binary(op, f.binary(op, x, half), f.binary("sub", count, half))

    return rule


def _astype(f: Function, node: Node, x: Value) -> Value:
    source, type_ = node.args[0].dtype, ir.vector_type(x.lanes, ir.SCALARS[node.dtype])
    if node.dtype == "bool":
        return f.compare(_by_kind(node, "une", "ne"), x, ir.splat(x.lanes, x.scalar, 0))
    if node.dtype in FLOATS:
        resize = "fpext" if node.dtype == "float64" else "fptrunc"
        return f.convert(_by_kind(node, resize, "sitofp", "uitofp"), x, type_)
    if source in FLOATS:
        # Out of range the plain conversion is undefined: frozen, it is merely arbitrary.
        converted = f.convert("fptoui" if node.dtype == "uint32" else "fptosi", x, type_)
        return f.let(type_, f"freeze {converted}")
    return f.convert("trunc" if source == "int64" else _by_kind(node, "", "sext", "zext"), x, type_)


def _fma(f: Function, node: Node, a: Value, b: Value, c: Value) -> Value:
    a, c = (x if sign > 0 else _negative(f, x) for x, sign in zip((a, c), node.attr, strict=True))
    return f.intrinsic("fmuladd", a, b, c)


def _where(f: Function, node: Node, condition: Value, a: Value, b: Value) -> Value:
    return a if condition == ir.splat(a.lanes, "i1", True) else f.select(condition, a, b)


def _scale(f: Function, node: Node, x: Value, n: Value) -> Value:
    name = f"llvm.x86.avx512.mask.scalef.{_WHOLE_REGISTERS[x.type]}.512"
    every_lane, current_rounding = Value(f"i{x.lanes}", "-1"), Value("i32", "4")
    return f.call(x.type, name, x, n, x, every_lane, current_rounding)


def compute(
    f: Function, node: Node, operands: Sequence[Sequence[Value]], target: Target
) -> list[Value]:
    """`node` on several vectors, given each argument's. They go in step, to hide latency."""
    if node.op not in EXPANSIONS:
        return [RULES[node.op](f, node, *args) for args in zip(*operands, strict=True)]
    (inputs,) = operands
    values: dict[Node, Sequence[Value]] = {}
    can_scale = target.vector_bits == 512 and inputs[0].type in _WHOLE_REGISTERS
    for step in ordered([result := expansion(node.op, node.dtype, can_scale)]):
        if step.op == "input":
            values[step] = inputs
        elif step.op == "constant":
            values[step] = [ir.splat(x.lanes, ir.SCALARS[step.dtype], step.attr) for x in inputs]
        else:
            values[step] = compute(f, step, [values[arg] for arg in step.args], target)
    if node.op in ("sin", "cos"):
        return [
            _mend_huge_angles(f, node, *pair) for pair in zip(inputs, values[result], strict=True)
        ]
    return list(values[result])


def _mend_huge_angles(f: Function, node: Node, x: Value, usual: Value) -> Value:
    huge = f.compare("ogt", f.intrinsic("fabs", x), ir.splat(x.lanes, x.scalar, LARGEST_ANGLE))
    before = f.block
    with f.when(f.across("or", huge)):
        exact, rare = f.select(huge, _lane_by_lane(f, node, x), usual), f.block
    return f.let(x.type, f"phi {x.type} [{usual.text}, %{before}], [{exact.text}, %{rare}]")


def _lane_by_lane(f: Function, node: Node, *args: Value) -> Value:
    """The C library's function."""
    result = [args[0]]
    with f.loop(0, args[0].lanes, carried=result) as lane:
        items = [f.let(x.scalar, f"extractelement {x}, {lane}") for x in args]
        item = f.intrinsic(node.op, *items)
        result[0] = f.let(args[0].type, f"insertelement {result[0]}, {item}, {lane}")
    return result[0]


RULES: dict[str, Rule] = {
    "add": _binary("fadd", "add"),
    "subtract": _binary("fsub", "sub"),
    "multiply": _binary("fmul", "mul"),
    "divide": _binary("fdiv", ""),
    "fma": _fma,
    "scale": _scale,
    "negative": lambda f, node, x: _negative(f, x),
    "abs": _abs,
    "maximum": _extreme("gt"),
    "minimum": _extreme("lt"),
    "sqrt": _intrinsic("sqrt"),
    "floor": _intrinsic("floor"),
    "round": _intrinsic("roundeven"),
    "copysign": _intrinsic("copysign"),
    "atan2": _lane_by_lane,
    "pow": _lane_by_lane,
    "less": _compare("olt", "slt", "ult"),
    "less_equal": _compare("ole", "sle", "ule"),
    "equal": _compare("oeq", "eq"),
    "bitwise_and": _binary("", "and"),
    "bitwise_or": _binary("", "or"),
    "bitwise_xor": _binary("", "xor"),
    "bitwise_left_shift": _shift("shl", "shl"),
    "bitwise_right_shift": _shift("ashr", "lshr"),
    "where": _where,
    "astype": _astype,
    "reinterpret": lambda f, node, x: f.convert(
        "bitcast", x, ir.vector_type(x.lanes, ir.SCALARS[node.dtype])
    ),
    "broadcast": lambda f, node, x: x,
}
