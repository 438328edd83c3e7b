"""The primitive operations: a constructor for each, which gives its shape and dtype."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mlpcore.backends.graph.nodes import Axis, Node, Rows, Shape, node

FLOATS = ("float32", "float64")
DTYPES = ("bool", "uint32", "int32", "int64", *FLOATS)

# Elementwise primitives carry their Array API names. An operand's axis of length 1 broadcasts.
TRANSCENDENTAL = frozenset(
    {"exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "atan2", "pow"}
)
FLOAT_ONLY = TRANSCENDENTAL | {"divide", "sqrt", "floor", "round", "copysign"}
ARITHMETIC = frozenset({"add", "subtract", "multiply", "negative", "abs", "maximum", "minimum"})
COMPARISONS = frozenset({"less", "less_equal", "equal"})
BITWISE = frozenset(
    {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"}
)
ELEMENTWISE = (
    FLOAT_ONLY
    | ARITHMETIC
    | COMPARISONS
    | BITWISE
    | {"where", "astype", "broadcast", "stop_gradient"}
)
# Values that are given, and values that follow from an element's place.
GIVEN = frozenset({"input", "array"})
IMPLICIT = frozenset({"constant", "row_count", "row_index", "column_index"})
REDUCTIONS = frozenset({"sum", "max"})
MOVES = frozenset({"transpose", "columns", "concat", "gather", "scatter_add"})
PRIMITIVES = ELEMENTWISE | GIVEN | IMPLICIT | REDUCTIONS | MOVES | {"matmul"}


def input_(name: str, shape: Shape, dtype: str) -> Node:
    return node("input", (), shape, dtype, name)


def array(value: NDArray[np.generic]) -> Node:
    """A copy of a matrix that a recorded function captured."""
    rows, width = value.shape
    if value.size == 1:
        return constant(value.item(), value.dtype.name)
    return node("array", (), (rows, width), value.dtype.name, value.tobytes())


def array_value(captured: Node) -> NDArray[np.generic]:
    return np.frombuffer(captured.attr, captured.dtype).reshape(-1, captured.width)


def constant(value: float, dtype: str) -> Node:
    kind = float if dtype in FLOATS else bool if dtype == "bool" else int
    if kind is int and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        raise ValueError(f"{value} does not fit in {dtype}: convert the array with xp.astype")
    return node("constant", (), (1, 1), dtype, kind(value))


def row_count(axis: Axis, dtype: str) -> Node:
    if isinstance(axis, int):
        return constant(axis, dtype)
    return astype(node("row_count", (), (1, 1), "int64", axis), dtype)


def row_index(axis: Axis) -> Node:
    return node("row_index", (), (axis, 1), "int32")


def column_index(width: int) -> Node:
    return node("column_index", (), (1, width), "int32")


def common_shape(shapes: Sequence[Shape]) -> Shape:
    rows = {shape[0] for shape in shapes} - {1}
    widths = {shape[1] for shape in shapes} - {1}
    if len(rows) > 1 or len(widths) > 1:
        apart = sum(isinstance(axis, Rows) for axis in rows) > 1
        hint = ": arrays that share their rows go in one tuple of the data" if apart else ""
        raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast{hint}")
    return rows.pop() if rows else 1, widths.pop() if widths else 1


def elementwise(op: str, *args: Node) -> Node:
    shape = common_shape([arg.shape for arg in args])
    # Operands broadcast by themselves, and the smaller form is cheaper.
    args = tuple(arg.args[0] if arg.op == "broadcast" else arg for arg in args)
    if op == "multiply" and _is_one(args[0]):
        return broadcast(args[1], shape)
    if op in ("multiply", "divide") and _is_one(args[1]):
        return broadcast(args[0], shape)
    dtype = "bool" if op in COMPARISONS else args[-1].dtype
    return broadcast(node(op, args, common_shape([arg.shape for arg in args]), dtype), shape)


def _is_one(x: Node) -> bool:
    return x.op == "constant" and x.attr == 1


def astype(x: Node, dtype: str) -> Node:
    return x if x.dtype == dtype else node("astype", (x,), x.shape, dtype)


def broadcast(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    if common_shape([x.shape, shape]) != shape:
        raise ValueError(f"shape {x.shape} does not broadcast to {shape}")
    return node("broadcast", x.args if x.op == "broadcast" else (x,), shape, x.dtype)


def full(shape: Shape, value: float, dtype: str) -> Node:
    return broadcast(constant(value, dtype), shape)


def reduce(op: str, x: Node, axis: int) -> Node:
    """The sum or the maximum along one axis, which keeps length 1."""
    if x.shape[axis] == 1:
        return x
    shape = (1, x.width) if axis == 0 else (x.rows, 1)
    if op == "sum" and x.op == "broadcast" and x.args[0].shape[axis] == 1:
        return broadcast(
            elementwise("multiply", x.args[0], row_count(x.shape[axis], x.dtype)), shape
        )
    return node(op, (x,), shape, x.dtype, axis)


def matmul(form: str, a: Node, b: Node) -> Node:
    """A·B, with a letter for each operand: "t" if it is transposed first, else "n"."""
    if form == "nn" and b.op == "transpose":
        return matmul("nt", a, b.args[0])
    if form == "nn" and a.op == "transpose":
        return matmul("tn", a.args[0], b)
    rows, inner = (a.width, a.rows) if form == "tn" else a.shape
    other, width = (b.width, b.rows) if form == "nt" else b.shape
    if inner != other or isinstance(width, Rows):
        raise ValueError(f"cannot multiply matrices of shapes {(rows, inner)} and {(other, width)}")
    if form != "tn" and a.op == "broadcast" and a.args[0].shape == (1, inner):
        return broadcast(matmul(form, a.args[0], b), (rows, width))  # equal rows: work out one
    return node("matmul", (a, b), (rows, width), a.dtype, form)


def transpose(x: Node) -> Node:
    if isinstance(x.rows, Rows):
        raise ValueError(
            "a batch cannot be transposed in a recorded function: keep rows first, "
            "and write `h @ w.T` for `(w @ h.T).T`"
        )
    if x.shape == (1, 1):
        return x
    return x.args[0] if x.op == "transpose" else node("transpose", (x,), (x.width, x.rows), x.dtype)


def columns(x: Node, picked: Sequence[int]) -> Node:
    """The columns at these fixed positions."""
    if not picked:
        raise ValueError(f"no column of an array of shape {x.shape} is selected")
    if tuple(picked) == tuple(range(x.width)):
        return x
    if x.op == "broadcast" and x.args[0].width == 1:
        return broadcast(x.args[0], (x.rows, len(picked)))
    return node("columns", (x,), (x.rows, len(picked)), x.dtype, tuple(picked))


def concat(parts: Sequence[Node]) -> Node:
    """Matrices side by side."""
    rows, _ = common_shape([(part.rows, 1) for part in parts])
    if any(part.rows != rows for part in parts):
        raise ValueError(f"cannot join the columns of shapes {[part.shape for part in parts]}")
    shape = rows, sum(part.width for part in parts)
    return parts[0] if len(parts) == 1 else node("concat", tuple(parts), shape, parts[0].dtype)


def gather(table: Node, index: Node) -> Node:
    """Row `index[i]` of `table` for each i. An index out of range reads the nearest row."""
    return node("gather", (table, astype(index, "int64")), (index.rows, table.width), table.dtype)


def scatter_add(values: Node, index: Node, rows: Axis) -> Node:
    """Zeros, with row i of `values` added to row `index[i]`: the adjoint of `gather`."""
    return node("scatter_add", (values, index), (rows, values.width), values.dtype)
