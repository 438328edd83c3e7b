"""Counts of the compiler's work, and of memory, as networks grow tenfold."""

import sys

import numpy as np
import pytest
from training_kit import classes, distance

import mlpcore
from mlpcore.backends.cpu import codegen, host, program
from mlpcore.backends.cpu.layout import itemsize
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, Rows


class Found(Exception):
    pass


@pytest.fixture
def generate(monkeypatch):
    """The text and interface of a network's training step, and the Python calls that made them."""

    def stop(self, graph, padded, in_place, for_few_rows):
        raise Found(graph, padded, in_place)

    def generated(widths, norm):
        with pytest.raises(Found) as found:
            mlpcore.MLP(widths, norm=norm).step(np.ones((2, widths[0])), [0, 1], "cross_entropy")
        calls = []
        sys.setprofile(lambda *event: calls.append(None))
        try:
            return *codegen.generate(*found.value.args, host.target()), len(calls)
        finally:
            sys.setprofile(None)

    monkeypatch.setattr(program.Program, "__init__", stop)
    return generated


def longest_function(text):
    return max(function.count("\n") for function in text.split("\ndefine "))


def memory(interface, rows):
    shapes = [(b, b.shape(rows if isinstance(b.rows, Rows) else b.rows)) for b in interface.buffers]
    return interface.scratch_bytes + sum(n * b.stride * itemsize(b.dtype) for b, (n, _) in shapes)


@pytest.mark.parametrize("norm", ["batch", "layer"])
def test_ten_times_the_depth(norm, generate):
    (text, face, calls), (more_text, more_face, more_calls) = (
        generate([32] * (hidden + 2), norm) for hidden in (4, 40)
    )
    assert more_calls < 11 * calls
    assert len(more_text) < 10 * len(text)
    assert memory(more_face, 256) < 11 * memory(face, 256)
    # LLVM's time grows faster than a function's length.
    assert longest_function(more_text) < 2 * longest_function(text)


def test_ten_times_the_width_and_rows(generate):
    (text, face, _), (more_text, more_face, _) = (generate([n] * 3, "layer") for n in (192, 1920))
    assert len(more_text) < 1.5 * len(text)
    assert memory(more_face, 256) < 100 * memory(face, 256)
    assert memory(face, 25_600) < 10 * memory(face, 2560)


@pytest.mark.parametrize("norm", [None, "layer"])
def test_a_deep_network_trains_like_the_interpreter(norm):
    x, y = classes(40, 8, 8)
    nets = [
        mlpcore.MLP([8] * 26, "tanh", norm, dtype="float64", seed=0, compile=compile)
        for compile in (True, False)
    ]
    for net in nets:
        net.fit(x, y, "cross_entropy", mlpcore.Adam(1e-4, eps=1e-3), epochs=1, batch_size=20)
    assert distance(*(net.state_dict() for net in nets)) < 1e-9


def refuse_to_draw(*arguments):
    raise AssertionError


@pytest.mark.parametrize(
    "widths", [[4, 2**20 + 1], [2**20, 2**12], [4] * 10_000], ids=["width", "weights", "layers"]
)
def test_past_a_limit_no_weight_is_drawn(widths):
    with pytest.raises(ValueError, match=r"1,?048,?576|at most"):
        mlpcore.MLP(widths, init=refuse_to_draw)


def test_too_many_columns_of_ids_are_refused_before_any_weight_is_drawn():
    layers = [mlpcore.Embedding(3, 2), mlpcore.Linear(2 * 4097, 1, initializer=refuse_to_draw)]
    with pytest.raises(ValueError, match="4,096 columns of ids"):
        mlpcore.Sequential(layers)


@pytest.mark.parametrize("method", ["fit", "step", "gradients"])
def test_too_many_rows_are_refused_unread(method):
    x = np.broadcast_to(np.nan, (2**31, 1))
    with pytest.raises(ValueError, match="2,147,483,647 at most"):
        getattr(mlpcore.MLP([1, 1]), method)(x, x, "mse")


def test_a_large_table_learns_in_few_tiles():
    """Each tile of an Embedding's gradient reads the whole batch."""
    ids = np.random.default_rng(0).integers(300_001, size=(500, 1))
    nets = [
        mlpcore.Sequential([mlpcore.Embedding(300_001, 2)], n_in=1, seed=0, compile=compile)
        for compile in (True, False)
    ]
    for net in nets:
        net.step(ids, np.ones((500, 2)), "mse", mlpcore.SGD(10))
    assert distance(*(net.state_dict() for net in nets)) < 1e-6

    table = prim.scatter_add(*(prim.input_(t, (Rows(), 1), t) for t in ("float32", "int64")), 10**7)
    (job,) = codegen.generate(Graph(y=table), frozenset(), frozenset(), host.target())[1].jobs
    assert 10**7 / job.tile_rows <= 256
