from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Rows, ordered
from mlpcore.backends.graph.stages import assign_stages, batch_free

X, W = prim.input_("x", (Rows(), 3), "float32"), prim.input_("w", (5, 3), "float32")


def stages(result):
    nodes = ordered([result])
    return assign_stages(nodes, batch_free(nodes))


def test_row_local_work_is_one_stage():
    h = prim.matmul("nt", X, W)
    y = prim.elementwise("divide", h, prim.reduce("sum", h, 1))
    assert len(set(stages(y).values())) == 1


def test_crossing_rows_ends_a_stage():
    h = prim.elementwise("exp", X)
    gradient = prim.matmul("tn", h, X)
    y = prim.matmul("nn", h, gradient)
    stage = stages(y)
    assert stage[h] < stage[gradient] < stage[y]


def test_work_on_weights_alone_comes_first():
    folded = prim.elementwise("sqrt", W)
    y = prim.matmul("nt", X, folded)
    assert batch_free(ordered([y])) == {W, folded}
    assert stages(y)[folded] < stages(y)[y]
