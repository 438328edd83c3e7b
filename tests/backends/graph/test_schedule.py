import numpy as np
from running import ROWS

from mlpcore.backends.cpu.program import Program
from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph.nodes import Graph
from mlpcore.backends.graph.recorded import placeholder
from mlpcore.backends.graph.schedule import schedule

X = placeholder("x", (ROWS, 8), "float32")
W, B = placeholder("w", (8, 8), "float32"), placeholder("b", (8,), "float32")


def test_elementwise_work_is_the_epilogue_of_a_product():
    hidden = xp.tanh(X @ W.T + B)
    y = hidden @ W.T + X
    (job,) = schedule(Graph(y=y.node)).jobs
    assert [(k.head.op, k.stores) for k in job.kernels] == [
        ("matmul", [hidden.node]),
        ("matmul", [y.node]),
    ]


def test_a_costly_value_is_stored_and_a_cheap_one_is_computed_again():
    for value, stored in [(xp.exp(X), True), (X + 1, False)]:
        (job,) = schedule(Graph(y=(value / xp.sum(value, axis=1, keepdims=True)).node)).jobs
        first, second = job.kernels
        assert (value.node in first.stores) == stored == (value.node not in second.computes)


def test_work_on_weights_alone_is_set_up():
    planned = schedule(Graph(y=(X * xp.sqrt(B)).node))
    assert [(job.rows, job.stage < planned.setup) for job in planned.jobs] == [
        (1, True),
        (ROWS, False),
    ]


def test_a_sum_over_rows_is_partial_then_combined():
    planned = schedule(Graph(y=xp.sum(X, axis=0).node))
    assert [[n.op for n in k.stores] for _, k in planned.kernels()] == [["partial"], ["combine"]]


def test_updates_in_place_read_the_old_values():
    other = placeholder("v", (8, 8), "float32")
    graph = Graph(w=(other + W.T).node, v=(W @ other).node)
    w, v = np.random.default_rng(0).integers(-3, 4, (2, 8, 8)).astype(np.float32)
    expected = [v + w.T, w @ v]
    Program(graph, in_place=frozenset(graph)).bind({"w": w, "v": v}, {}).run()
    np.testing.assert_array_equal([w, v], expected)
