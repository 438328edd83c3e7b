import numpy as np

from mlpcore.backends.graph.interpreter import Interpreter
from mlpcore.backends.graph.nodes import Graph
from mlpcore.backends.graph.recorded import placeholder
from mlpcore.backends.graph.varying import VaryingConstants

X = placeholder("x", (1, 2), "float64")


def test_only_what_changes_becomes_an_input_and_then_the_graph_stays():
    varying = VaryingConstants()
    first, second, third, back = (varying.lift(Graph(y=(X * c + 7).node)) for c in (2, 3, 4, 2))
    assert first == (Graph(y=(X * 2 + 7).node), {})
    assert second[0] == third[0] == back[0]
    assert [list(numbers.values()) for _, numbers in (second, third, back)] == [[3], [4], [2]]


def test_lifted_graphs_compute_what_was_recorded():
    varying, x = VaryingConstants(), np.array([[1.0, 2.0]])
    # With 1 and with 7, the graph has fewer nodes.
    for step, scale in enumerate([2.0, 3.0, 7.0, 1.0, 0.0, 5.0]):
        shift = np.array([step, -step], float)
        graph, numbers = varying.lift(Graph(y=(X * scale + shift + 7).node))
        inputs = {name: np.atleast_2d(value) for name, value in numbers.items()}
        found = Interpreter(graph, np)(inputs | {"x": x}, {})["y"]
        assert found.tolist() == (x * scale + shift + 7).tolist()
