import gc
import weakref

import numpy as np

from mlpcore.backends.graph import memo, namespace
from mlpcore.backends.graph.nodes import Rows
from mlpcore.backends.graph.recorded import placeholder

X = placeholder("x", (Rows(), 4), "float32")


def test_arguments_that_python_calls_equal_are_told_apart():
    described = memo.remembered(lambda *args, **options: repr((args, options)))
    arguments = [1, 1.0, True, 0, 0.0, -0.0, False, (1,), [1], (1.0,), slice(1), (None, 1, None)]
    arguments += [np.float32(1), np.float64(1), np.int32(0), np.float32(0), np.dtype("int32")]
    for each in arguments * 2:
        assert described(each) == repr(((each,), {}))
        assert described(a=each) == repr(((), {"a": each}))


def test_so_are_the_operands_of_an_operator():
    described = memo.remembered_operator(lambda x, y: repr((x, y)))
    for y in [1, 1.0, True, 0, 0.0, -0.0, -1, -2, X, X[:, 0], X[:, :1]] * 2:
        assert described(X, y) == repr((X, y))


def test_a_repeated_operation_is_not_recorded_again():
    xp = memo.RememberingNamespace(namespace)
    memo.charge(1 << 30)  # forget now, and so not in between
    first = xp.mean(xp.concat([X[:, :2], X**2], axis=1), axis=0)
    assert xp.mean(xp.concat([X[:, :2], X**2], axis=1), axis=0) is first
    assert first.node is namespace.mean(namespace.concat([X[:, :2], X * X], 1), 0).node


def test_large_captured_arrays_are_not_kept():
    def record(value):
        return weakref.ref((namespace.asarray(np.full((1024, 512), value)) + 1).node)

    nodes = [record(float(value)) for value in range(8)]
    gc.collect()
    assert sum(node() is not None for node in nodes) <= 3
