"""Products with a weight that changes, on each side of the batch size from which it is packed."""

import numpy as np
import pytest

from mlpcore.backends import dispatch, programs
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, Rows

FEW, MANY = Rows("few"), Rows("many")


@pytest.mark.parametrize(("inner", "width"), [(32, 32), (77, 131), (300, 45)])
def test_any_two_batches_see_the_weight_of_each_step(vector_bits, dtype, inner, width):
    w = prim.input_("w", (width, inner), dtype)
    graph = Graph(w=prim.elementwise("add", w, w))
    for axis in (FEW, MANY):
        y = prim.matmul("nt", prim.input_(f"x {axis}", (axis, inner), dtype), w)
        graph |= {f"y {axis}": y, f"sums {axis}": prim.reduce("sum", y, 1)}
    program = programs.build(graph, dispatch.CPU, True, frozenset(), frozenset({"w"}))
    rng = np.random.default_rng(0)
    for few, many in [*((n, 1) for n in range(1, 14)), (3, 23), (3, 500), (500, 3)]:
        rows = {FEW: few, MANY: many}
        # Small whole numbers, whose sums are exact in any order.
        arrays = {f"x {a}": rng.integers(-9, 9, (n, inner)).astype(dtype) for a, n in rows.items()}
        first = rng.integers(-9, 9, (width, inner)).astype(dtype)
        frame = program.bind(arrays | {"w": first.copy()}, rows)
        frame.run()
        frame.run()
        for axis in rows:
            expected = arrays[f"x {axis}"] @ (2 * first).T
            np.testing.assert_array_equal(frame.arrays[f"y {axis}"], expected, strict=True)
            np.testing.assert_array_equal(frame.arrays[f"sums {axis}"][:, 0], expected.sum(1))
