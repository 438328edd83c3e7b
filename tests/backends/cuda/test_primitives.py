"""Each primitive as a generated kernel, against the graph interpreter on NumPy."""

import numpy as np
import pytest

from mlpcore.backends import dispatch, programs
from mlpcore.backends.cuda import arithmetic, codegen, parts, scale, tiling
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, Rows

ROWS = Rows()
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 1e-30, 90.0, 3e7, np.inf, -np.inf, np.nan]
UNARY = {"negative", "abs", "sqrt", "floor", "round"} | prim.TRANSCENDENTAL - {"atan2", "pow"}


def agree(card, graph, arrays, rows, tolerance=0.0, atol=0.0):
    expected = programs.Interpreted(graph, dispatch.CPU).bind(arrays, rows)
    built = programs.build(graph, card, programs.Everywhere(), frozenset())
    found = built.bind({name: card.put(array) for name, array in arrays.items()}, rows)
    expected.run()
    found.run()
    for name in graph:
        ours, theirs = dispatch.to_host(found.arrays[name]), expected.arrays[name]
        np.testing.assert_allclose(ours, theirs, tolerance, atol, err_msg=name, strict=True)
    return {name: dispatch.to_host(found.arrays[name]) for name in graph}


def given(arrays, axis=ROWS):
    return [prim.input_(name, (axis, a.shape[1]), a.dtype.name) for name, a in arrays.items()]


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def test_every_primitive_has_a_lowering():
    lowered = arithmetic.RULES.keys() | codegen.HEADS.keys() | prim.GIVEN | prim.IMPLICIT
    assert prim.PRIMITIVES - lowered == {"stop_gradient", *prim.REDUCTIONS}


@pytest.mark.parametrize("dtype", prim.FLOATS)
def test_functions_of_floats_at_special_values(card, dtype):
    arrays = dict(zip("ab", np.meshgrid(*[np.array(SPECIAL, dtype)] * 2), strict=True))
    a, b = given(arrays)
    exact = Graph(divide=prim.elementwise("divide", a, b), sqrt=prim.elementwise("sqrt", a))
    signs = agree(card, exact, arrays, {ROWS: len(SPECIAL)})
    assert np.signbit(signs["divide"][2:4, :2]).tolist() == [[False, True], [True, False]]
    assert np.signbit(signs["sqrt"][0, :2]).tolist() == [False, True]
    ops = sorted(prim.FLOAT_ONLY | prim.ARITHMETIC | prim.COMPARISONS)
    graph = Graph({op: prim.elementwise(op, *((a,) if op in UNARY else (a, b))) for op in ops})
    for value in (-0.0, np.nan, -np.inf, 0.1):
        graph[f"constant {value}"] = prim.full(a.shape, value, dtype)
    info = np.finfo(dtype)
    found = agree(card, graph, arrays, {ROWS: len(SPECIAL)}, 8 * info.eps, info.tiny)
    assert np.signbit(found["negative"][0, :2]).tolist() == [True, False]
    assert np.signbit(found["constant -0.0"]).all()


def test_expanded_functions_are_right_to_the_last_places(card):
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 2**32, (2, 40, 256), np.uint32).view(np.float32)
    whole = rng.integers(1, 4096, (2, 40, 256)).astype(np.float32)
    arrays = dict(zip("ab", anything, strict=True)) | {"usual": 2 * normal(40, 256)}
    arrays |= {"product": whole[0] * whole[1], "factor": whole[1], "square": whole[0] ** 2}
    a, b, usual, product, factor, square = given(arrays)
    exact = Graph(q=prim.elementwise("divide", product, factor), r=prim.elementwise("sqrt", square))
    agree(card, exact, arrays, {ROWS: 40})
    info = np.finfo("float32")
    near = Graph(divide=prim.elementwise("divide", a, b), sqrt=prim.elementwise("sqrt", a))
    near |= {f"tanh {x.attr}": prim.elementwise("tanh", x) for x in (a, usual)}
    agree(card, near, arrays, {ROWS: 40}, 3 * info.eps, 2 * info.smallest_subnormal)


@pytest.mark.parametrize("dtype", ["uint32", "int32", "int64"])
def test_functions_of_integers_wrap_and_shift_as_numpy_does(card, dtype):
    info = np.iinfo(dtype)
    values = np.array([0, 1, 7, 31, 32, 63, 64, 100, info.min, info.max], dtype)
    arrays = dict(zip("ab", np.meshgrid(values, values), strict=True))
    a, b = given(arrays)
    ops = sorted(prim.ARITHMETIC | prim.COMPARISONS | prim.BITWISE)
    graph = Graph({op: prim.elementwise(op, *((a,) if op in UNARY else (a, b))) for op in ops})
    graph |= {f"as {other}": prim.astype(a, other) for other in prim.DTYPES}
    graph |= {f"max {axis}": prim.reduce("max", a, axis) for axis in (0, 1)}
    graph["largest"] = prim.elementwise("bitwise_xor", a, prim.constant(info.max, dtype))
    agree(card, graph, arrays, {ROWS: len(values)})


def test_booleans(card):
    arrays = {"a": normal(19, 5) > 1, "b": normal(19, 1) > 0}
    a, b = given(arrays)
    ops = "bitwise_and", "bitwise_or", "bitwise_xor", "equal"
    graph = Graph({op: prim.elementwise(op, a, b) for op in ops})
    graph |= {f"as {other}": prim.astype(a, other) for other in prim.DTYPES}
    graph["where"] = prim.elementwise("where", a, b, prim.constant(True, "bool"))
    agree(card, graph, arrays, {ROWS: 19})


@pytest.mark.parametrize(("rows", "width"), [(1, 1), (300, 3), (37, 130), (19, 1100)])
def test_reductions_ignore_padding_and_keep_nan(card, rows, width):
    arrays = {"x": -1 - np.abs(normal(rows, width)), "holed": normal(rows, width)}
    arrays["holed"][-1, -1] = np.nan
    x, holed = given(arrays)
    # In the padding this is NaN.
    terms = {"x": prim.elementwise("divide", prim.elementwise("abs", x), x), "holed": holed}
    graph = Graph(
        {
            f"{op} {axis} {name}": prim.reduce(op, value, axis)
            for op in ("sum", "max")
            for axis in (0, 1)
            for name, value in terms.items()
        }
    )
    agree(card, graph, arrays, {ROWS: rows}, 1e-5, 3e-5)


@pytest.mark.parametrize("dtype", prim.FLOATS)
@pytest.mark.parametrize(("rows", "inner", "width"), [(1, 1, 1), (37, 70, 5), (18, 3, 131)])
def test_products_of_each_form(card, rows, inner, width, dtype):
    shapes = {"x": (rows, inner), "g": (rows, width), "w": (width, inner), "v": (inner, width)}
    arrays = {name: normal(*shape, dtype=dtype) for name, shape in shapes.items()}
    x, g = (prim.input_(name, (ROWS, shapes[name][1]), dtype) for name in "xg")
    w, v = (prim.input_(name, shapes[name], dtype) for name in "wv")
    held = prim.elementwise("divide", prim.elementwise("abs", x), x)  # NaN in the padding
    graph = Graph(nt=prim.matmul("nt", x, w), nn=prim.matmul("nn", held, v))
    graph |= {"tn": prim.matmul("tn", x, g), "weights": prim.matmul("nt", w, w)}
    graph["row sums"] = prim.reduce("sum", graph["nt"], 1)
    agree(card, graph, arrays, {ROWS: rows}, atol=1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("rows", "left", "right"), [(70, 5, 1), (4200, 130, 20)])
def test_sums_over_a_long_batch_are_formed_in_slices(card, tuned_for, rows, left, right):
    tuned_for(scale.LONG if rows < 100 else 4096)
    arrays = {"a": normal(rows, left), "b": normal(rows, right)}
    a, b = given(arrays)
    graph = Graph(product=prim.matmul("tn", a, b), sums=prim.reduce("sum", a, 0))
    graph["counts"] = prim.reduce("sum", prim.astype(a, "int64"), 0)
    agree(card, graph, arrays, {ROWS: rows}, atol=3e-4)


@pytest.mark.parametrize("width", [3, 1030])
def test_moves(card, width):
    index = np.random.default_rng(0).integers(-2, 25, (35, 1))
    index[0], index[1] = -(2**62), 2**62
    arrays = {"x": normal(35, width), "index": index}
    x, at = given(arrays)
    arrays["table"], table = normal(21, width), prim.input_("table", (21, width), "float32")
    doubled = prim.elementwise("add", x, x)
    places = prim.elementwise("add", prim.row_index(ROWS), prim.column_index(width))
    graph = Graph(
        gather=prim.gather(table, at),
        scatter=prim.scatter_add(doubled, at, 21),
        transpose=prim.transpose(table),
        one=prim.columns(doubled, [2]),
        columns=prim.columns(doubled, [2, 0, 0, *range(width)]),
        concat=prim.concat([doubled, prim.astype(prim.row_index(ROWS), "float32"), x]),
        places=prim.elementwise("multiply", places, prim.row_count(ROWS, "int32")),
        captured=prim.elementwise("add", x, prim.array(normal(1, width))),
    )
    agree(card, graph, arrays, {ROWS: 35}, atol=1e-5)


@pytest.mark.parametrize("rows", [scale.SHORT, scale.LONG])
@pytest.mark.parametrize("width", [20, 140])
def test_products_keep_infinities_and_the_largest_floats(card, tuned_for, rows, width):
    tuned_for(rows)
    arrays = {"x": normal(5, 9), "w": normal(width, 9).clip(-1, 1) / 4}
    arrays["x"][:4, 0] = np.inf, -np.inf, np.nan, np.finfo("float32").max
    x, w = prim.input_("x", (ROWS, 9), "float32"), prim.input_("w", (width, 9), "float32")
    agree(card, Graph(y=prim.matmul("nt", x, w)), arrays, {ROWS: 5}, 2e-5, 1e-6)


def test_wide_work_beside_a_narrow_transpose(card):
    arrays = {"tall": normal(5, 9), "wide": normal(9, 100)}
    tall, wide = (prim.input_(name, a.shape, "float32") for name, a in arrays.items())
    sums = prim.reduce("sum", prim.transpose(tall), 1)
    agree(card, Graph(y=prim.elementwise("add", wide, sums)), arrays, {}, 1e-6, 1e-6)


def test_a_row_that_more_blocks_share_than_a_block_has_columns(card, monkeypatch):
    """As the softmax of 50,000 classes does, which the emulator would take minutes over."""
    for module, name in ((tiling, "SIDE"), (tiling, "WIDEST_ROW"), (parts, "WIDEST_ROW")):
        monkeypatch.setattr(module, name, 16)
    arrays = {"x": normal(3, 300)}
    (x,) = given(arrays)
    graph = Graph({op: prim.reduce(op, x, 1) for op in prim.REDUCTIONS})
    agree(card, graph, arrays, {ROWS: 3}, 1e-5, 1e-5)
