"""Writes LLVM's text form: typed values, loops and branches."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

SCALARS = {
    "bool": "i1",
    "uint32": "i32",
    "int32": "i32",
    "int64": "i64",
    "float32": "float",
    "float64": "double",
}


@dataclass(frozen=True)
class Value:
    type: str
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def lanes(self) -> int:
        return int(self.type[1:].split()[0])

    @property
    def scalar(self) -> str:
        return self.type.split()[-1].rstrip(">")


Int = Value | int
NULL = Value("ptr", "null")


def typed(x: Int) -> Value:
    return Value("i64", str(x)) if isinstance(x, int) else x


def vector_type(lanes: int, scalar: str) -> str:
    return f"<{lanes} x {scalar}>"


def literal(scalar: str, number: float) -> str:
    if scalar not in ("float", "double"):
        return str(int(number))
    with np.errstate(over="ignore"):
        rounded = float(np.float32(number)) if scalar == "float" else number
    return "0x" + struct.pack(">d", rounded).hex()


def splat(lanes: int, scalar: str, number: float) -> Value:
    return Value(vector_type(lanes, scalar), f"splat ({scalar} {literal(scalar, number)})")


def integers(scalar: str, numbers: Sequence[int]) -> Value:
    text = ", ".join(f"{scalar} {int(n)}" for n in numbers)
    return Value(vector_type(len(numbers), scalar), f"<{text}>")


def suffix(type_: str) -> str:
    """A type as it is spelt in the name of an intrinsic."""
    spelt = type_.replace("float", "f32").replace("double", "f64")
    return "v" + spelt[1:-1].replace(" x ", "") if type_[0] == "<" else spelt


class Module:
    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def define(self, function: Function, name: str | None = None) -> str:
        """Add a function and return its name. Equal unnamed functions are compiled once."""
        parameters = ", ".join(map(str, function.parameters))
        linkage = "" if name else "internal "
        text = (
            f"define {linkage}{function.returns} @{name or '{name}'}({parameters}) #0 {{\n"
            + "\n".join(["start:", *function.allocations, *function.lines, "}"])
        )
        return self._names.setdefault(text, name or f"kernel{len(self._names)}")

    def __str__(self) -> str:
        definitions = [text.replace("{name}", name, 1) for text, name in self._names.items()]
        attributes = 'attributes #0 = { noinline nounwind "min-legal-vector-width"="512" }'
        return "\n".join([*self.declarations.values(), *definitions, attributes])


class Function:
    def __init__(self, module: Module, returns: str = "void") -> None:
        self.module, self.returns = module, returns
        self.parameters: list[Value] = []
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.block = "start"
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def parameter(self, type_: str) -> Value:
        self.parameters.append(Value(type_, f"%p{len(self.parameters)}"))
        return self.parameters[-1]

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def let(self, type_: str, instruction: str) -> Value:
        value = Value(type_, "%" + self.name())
        self.lines.append(f"{value.text} = {instruction}")
        return value

    def allocate(self, type_: str, count: int = 1) -> Value:
        """Stack memory that lasts for the call."""
        value = Value("ptr", "%" + self.name())
        self.allocations.append(f"{value.text} = alloca {type_}, i64 {count}, align 64")
        return value

    def call(self, returns: str, callee: str | Value, *args: Int, declare: bool = True) -> Value:
        values = [typed(arg) for arg in args]
        if isinstance(callee, str) and declare:
            types = ", ".join(value.type for value in values)
            self.module.declarations[callee] = f"declare {returns} @{callee}({types})"
        name = callee.text if isinstance(callee, Value) else f"@{callee}"
        instruction = f"call {returns} {name}({', '.join(map(str, values))})"
        if returns != "void":
            return self.let(returns, instruction)
        self.do(instruction)
        return Value("void", "")

    def intrinsic(self, name: str, *args: Int) -> Value:
        type_ = typed(args[0]).type
        return self.call(type_, f"llvm.{name}.{suffix(type_)}", *args)

    def binary(self, op: str, a: Int, b: Int) -> Value:
        a = typed(a)
        return self.let(a.type, f"{op} {a}, {typed(b).text}")

    def compare(self, test: str, a: Int, b: Int) -> Value:
        a = typed(a)
        op = "fcmp" if a.scalar in ("float", "double") else "icmp"
        type_ = vector_type(a.lanes, "i1") if a.type[0] == "<" else "i1"
        return self.let(type_, f"{op} {test} {a}, {typed(b).text}")

    def select(self, condition: Value, a: Int, b: Int) -> Value:
        return self.let(typed(a).type, f"select {condition}, {typed(a)}, {typed(b)}")

    def across(self, op: str, x: Value) -> Value:
        """The scalar that `op` makes of all the lanes."""
        return self.call(x.scalar, f"llvm.vector.reduce.{op}.{suffix(x.type)}", x)

    def convert(self, op: str, x: Value, type_: str) -> Value:
        return x if x.type == type_ else self.let(type_, f"{op} {x} to {type_}")

    def shuffle(self, a: Value, b: Value, order: Sequence[int]) -> Value:
        instruction = f"shufflevector {a}, {b}, {integers('i32', order)}"
        return self.let(vector_type(len(order), a.scalar), instruction)

    def spread(self, x: Value, lanes: int) -> Value:
        """A scalar in every lane."""
        type_ = vector_type(lanes, x.type)
        first = self.let(type_, f"insertelement {type_} poison, {x}, i32 0")
        every = f"{vector_type(lanes, 'i32')} zeroinitializer"
        return self.let(type_, f"shufflevector {first}, {type_} poison, {every}")

    # Arithmetic on counts and addresses.

    def add(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return a if b == 0 else b if a == 0 else self.binary("add nsw", a, b)

    def times(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return a * b
        return 0 if 0 in (a, b) else a if b == 1 else self.binary("mul nsw", a, b)

    def over(self, a: Int, b: Int) -> Int:
        """The quotient, rounded down, of two counts."""
        if isinstance(a, int) and isinstance(b, int):
            return a // b
        return a if b == 1 else self.binary("udiv", a, b)

    def rest(self, a: Int, b: int) -> Int:
        """The remainder of a count."""
        return a % b if isinstance(a, int) else self.binary("urem", a, b)

    def over_up(self, a: Int, b: Int) -> Int:
        return self.over(self.add(a, self.add(b, -1)), b)

    def least(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.intrinsic("smin", a, b)

    def most(self, a: Int, b: Int) -> Value:
        return self.intrinsic("smax", a, b)

    def clamp(self, x: Int, low: Int, high: Int) -> Value:
        return self.most(self.least(x, high), low)

    def offset(self, pointer: Value, type_: str, count: Int) -> Value:
        if count == 0:
            return pointer
        return self.let("ptr", f"getelementptr {type_}, {pointer}, {typed(count)}")

    def load(self, type_: str, pointer: Value) -> Value:
        return self.let(type_, f"load {type_}, {pointer}, align 1")

    def store(self, value: Int, pointer: Value) -> None:
        self.do(f"store {typed(value)}, {pointer}, align 1")

    def prefetch(self, pointer: Value, level: int = 1, write: bool = False) -> None:
        options = (Value("i32", str(n)) for n in (int(write), 4 - level, 1))
        self.call("void", "llvm.prefetch.p0", pointer, *options)

    # Control flow.

    def label(self, name: str) -> None:
        self.do(f"{name}:")
        self.block = name

    def branch(self, condition: Value, yes: str, no: str) -> None:
        self.do(f"br {condition}, label %{yes}, label %{no}")

    def finish(self, result: Int | None = None) -> None:
        self.do("ret void" if result is None else f"ret {typed(result)}")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self.name(), self.name()
        self.branch(condition, inside, after)
        self.label(inside)
        yield
        self.do(f"br label %{after}")
        self.label(after)

    def either(self, usual: Value) -> Iterator[bool]:
        """Gives True while the code for the usual case is written, then False for the rare one."""
        yes, no, after = self.name(), self.name(), self.name()
        odds = '!prof !{!"branch_weights", i32 999, i32 1}'
        self.do(f"br {usual}, label %{yes}, label %{no}, {odds}")
        for label in (yes, no):
            self.label(label)
            yield label == yes
            self.do(f"br label %{after}")
        self.label(after)

    def return_if(self, condition: Value, result: Int | None = None) -> None:
        with self.when(condition):
            self.finish(result)
            self.label(self.name())

    @contextmanager
    def forever(self) -> Iterator[Callable[[Value], None]]:
        """A loop that gives its body a function to leave it on a condition."""
        top, after = self.name(), self.name()

        def leave_if(condition: Value) -> None:
            rest = self.name()
            self.branch(condition, after, rest)
            self.label(rest)

        self.do(f"br label %{top}")
        self.label(top)
        yield leave_if
        self.do(f"br label %{top}")
        self.label(after)

    @contextmanager
    def loop(
        self, start: Int, stop: Int, step: int = 1, carried: list[Value] | None = None
    ) -> Iterator[Value]:
        """`for index in range(start, stop, step)`.

        The body reads and replaces the items of `carried`, which end as the loop's results.
        """
        carried = [] if carried is None else carried
        top, after = self.name(), self.name()
        initial, before = [typed(start), *carried], self.block
        self.branch(self.compare("slt", start, stop), top, after)
        self.label(top)
        at = len(self.lines)
        index, *carried[:] = current = [Value(v.type, "%" + self.name()) for v in initial]
        yield index
        following = [self.binary("add nsw", index, step), *carried]
        self.branch(self.compare("slt", following[0], stop), top, after)
        merges = [
            f"phi {first.type} [{first.text}, %{before}], [{last.text}, %{self.block}]"
            for first, last in zip(initial, following, strict=True)
        ]
        self.lines[at:at] = [f"{v.text} = {phi}" for v, phi in zip(current, merges, strict=True)]
        self.label(after)
        carried[:] = [self.let(v.type, phi) for v, phi in zip(carried, merges[1:], strict=True)]
