"""From a recorded graph to ONNX operators. Work on weights alone is done here, once."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from mlpcore.architecture import ROWS
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.interpreter import Interpreter
from mlpcore.backends.graph.nodes import Graph, Node, node
from mlpcore.backends.graph.recorded import Recorded
from mlpcore.export.document import Document, element_type
from mlpcore.export.idioms import recognized
from mlpcore.export.operators import OPERATOR, is_fixed
from mlpcore.export.substitutes import substituted
from mlpcore.store import HostArrays

_SAME = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "pow": "Pow",
    "negative": "Neg", "abs": "Abs", "maximum": "Max", "minimum": "Min", "sqrt": "Sqrt",
    "floor": "Floor", "round": "Round", "exp": "Exp", "log": "Log", "tanh": "Tanh", "erf": "Erf",
    "sin": "Sin", "cos": "Cos", "less": "Less", "less_equal": "LessOrEqual", "equal": "Equal",
    "where": "Where",
}  # fmt: skip


class Lowering:
    def __init__(self, literal: bool = False) -> None:
        self.document, self._literal = Document(), literal
        self.weights: HostArrays = {}
        """As matrices, by the names of the graph's inputs."""
        self._names: dict[Node, str] = {}
        self._constants: dict[tuple[Node, int], str] = {}

    def given(self, name: str, width: int, dtype: str) -> Recorded:
        """A matrix of the document, for recorded code to work on."""
        value = node("given", (), (ROWS, width), dtype, name)
        self._names[value] = name
        return Recorded(value)

    def name(self, wanted: Node) -> str:
        """Write a value, with whatever it needs that is not yet written, and give its name."""
        if is_fixed(wanted):
            ndim = 0 if wanted.op == "constant" else 1 if wanted.rows == 1 else 2
            return self._constant(wanted, ndim)
        # From the result down, so that a formula is seen before the ones inside it.
        waiting, forms = [wanted], dict[Node, Node]()
        while waiting:
            if (value := waiting[-1]) in self._names:
                waiting.pop()
                continue
            if value not in forms:
                forms[value] = self._form(value)
            form = forms[value]
            needs = value.args if form is value else (form,)
            if missing := [n for n in needs if not is_fixed(n) and n not in self._names]:
                waiting += reversed(missing)
            else:
                self._names[value] = self._written(value) if form is value else self._names[form]
        return self._names[wanted]

    def _form(self, value: Node) -> Node:
        return _affine(value) or recognized(value, self._literal) or substituted(value) or value

    def matrix(self, value: Node) -> str:
        """As `name`, which gives a fixed row as a vector, but always with two dimensions."""
        return self._constant(value, 2) if is_fixed(value) else self.name(value)

    def _constant(self, value: Node, ndim: int) -> str:
        if (value, ndim) not in self._constants:
            array = Interpreter(Graph(value=value), np)(self.weights, {})["value"]
            own_name = value.attr if value.op == "input" else None
            shaped = array.reshape(array.shape[2 - ndim :])
            self._constants[value, ndim] = self.document.constant(shaped, own_name)
        return self._constants[value, ndim]

    def _written(self, value: Node) -> str:
        if value.op not in RULES:
            raise ValueError(
                f"the operation {value.op!r} in layer {self.document.place} has no ONNX form"
            )
        return RULES[value.op](self, value)

    def add(self, op: str, *inputs: Node | str, **attributes: Any) -> str:
        names = [self.name(each) if isinstance(each, Node) else each for each in inputs]
        return self.document.add(op, *names, **attributes)

    def cast(self, value: Node | str, dtype: str) -> str:
        return self.add("Cast", value, to=element_type(dtype))


def _affine(value: Node) -> Node | None:
    """A product with a fixed row added is one Gemm."""
    if value.op == "add":
        for product, bias in (value.args, value.args[::-1]):
            if product.op == "matmul" and product.shape == value.shape and is_fixed(bias):
                return node("gemm", (*product.args, bias), value.shape, value.dtype, product.attr)
    return None


def _gemm(to: Lowering, value: Node) -> str:
    batch, weight, *bias = value.args
    return to.add("Gemm", batch, to.matrix(weight), *bias, transB=int(value.attr == "nt"))


def _logic(op: str) -> Callable[[Lowering, Node], str]:
    def rule(to: Lowering, value: Node) -> str:
        if op == "Xor" and value.args[1] is prim.constant(True, "bool"):
            return to.add("Not", value.args[0])
        return to.add(op if value.dtype == "bool" else f"Bitwise{op}", *value.args)

    return rule


def _shift(to: Lowering, value: Node) -> str:
    """ONNX shifts only unsigned numbers, so a negative one goes right with its bits flipped."""
    bits, distance = value.args
    direction = "LEFT" if value.op == "bitwise_left_shift" else "RIGHT"

    def shifted(operand: Node) -> str:
        unsigned = to.cast(operand, "uint64"), to.cast(distance, "uint64")
        return to.cast(to.add("BitShift", *unsigned, direction=direction), value.dtype)

    if direction == "LEFT" or value.dtype == "uint32":
        return shifted(bits)
    signs = -Recorded(prim.astype((Recorded(bits) < 0).node, bits.dtype))  # all ones, or none
    return to.add("BitwiseXor", shifted((Recorded(bits) ^ signs).node), signs.node)


def _broadcast(to: Lowering, value: Node) -> str:
    shape = to.add("Concat", to.document.row_count(), to.document.positions(value.width), axis=0)
    return to.add("Expand", value.args[0], shape)


def _max(to: Lowering, value: Node) -> str:
    (x,), axes = value.args, to.document.positions(1)
    largest = to.add("ReduceMax", x, axes)
    if value.dtype not in prim.FLOATS:
        return largest
    # ONNX leaves open what ReduceMax makes of NaN.
    gaps = to.add("ReduceSum", to.cast(to.add("IsNaN", x), value.dtype), axes)
    return to.add("Where", to.cast(gaps, "bool"), prim.constant(np.nan, value.dtype), largest)


def _columns(to: Lowering, value: Node) -> str:
    picked, positions = value.attr, to.document.positions
    start, stop = picked[0], picked[0] + len(picked)
    if picked == tuple(range(start, stop)):
        return to.add("Slice", value.args[0], positions(start), positions(stop), positions(1))
    return to.add("Gather", value.args[0], positions(*picked), axis=1)


def _gather(to: Lowering, value: Node) -> str:
    table, index = value.args
    bounds = prim.constant(0, "int64"), prim.constant(cast(int, table.rows) - 1, "int64")
    return to.add("GatherND", to.matrix(table), to.add("Clip", index, *bounds))


RULES: dict[str, Callable[[Lowering, Node], str]] = {
    **dict.fromkeys(_SAME, lambda to, value: to.add(_SAME[value.op], *value.args)),
    OPERATOR: lambda to, value: to.add(value.attr[0], *value.args, **dict(value.attr[1])),
    "gemm": _gemm,
    "matmul": _gemm,
    "bitwise_and": _logic("And"),
    "bitwise_or": _logic("Or"),
    "bitwise_xor": _logic("Xor"),
    "bitwise_left_shift": _shift,
    "bitwise_right_shift": _shift,
    "astype": lambda to, value: to.cast(value.args[0], value.dtype),
    "broadcast": _broadcast,
    "sum": lambda to, value: to.add("ReduceSum", *value.args, to.document.positions(1)),
    "max": _max,
    "columns": _columns,
    "concat": lambda to, value: to.add("Concat", *value.args, axis=1),
    "gather": _gather,
}
