import math
import pickle

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, Rows, substitute

X = prim.input_("x", (Rows(), 3), "float32")


def test_equal_computations_are_one_node():
    assert prim.elementwise("exp", X) is prim.elementwise("exp", X)
    assert prim.constant(math.nan, "float32") is prim.constant(float("nan"), "float32")
    assert prim.constant(0.0, "float32") is not prim.constant(-0.0, "float32")


def test_a_graph_prints_arguments_first():
    graph = Graph(y=prim.elementwise("add", prim.elementwise("exp", X), X))
    assert str(graph).splitlines() == [
        "%0 = input() float32[rows, 3] 'x'",
        "%1 = exp(%0) float32[rows, 3]",
        "%2 = add(%1, %0) float32[rows, 3]",
        "'y' = %2",
    ]


def test_a_deep_graph_pickles():
    y = X
    for _ in range(5000):
        y = prim.elementwise("sin", y)
    assert pickle.loads(pickle.dumps(Graph(y=y)))["y"] is y


def test_substitution_renames_the_row_axis():
    def scaled(x):
        return prim.elementwise("divide", x, prim.row_count(x.rows, "float32"))

    other = prim.input_("points", (Rows("points"), 3), "float32")
    assert substitute({"y": scaled(X)}, {"x": other}, {X.rows: other.rows})["y"] is scaled(other)
