"""Memory grows neither with the rows, nor with the calls, nor with the networks that are gone."""

import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

import mlpcore

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
RESIDENT = """
import gc, numpy as np, mlpcore
def megabytes(field="VmRSS"):
    gc.collect()
    return next(int(l.split()[1]) for l in open("/proc/self/status") if field in l) / 1024
"""
FORMS = {
    "plain": lambda rows: np.zeros((rows, 32), np.float32),
    "float64": lambda rows: np.zeros((rows, 32)),
    "strided": lambda rows: np.zeros((rows, 64), np.float32)[:, ::2],
    "fortran": lambda rows: np.zeros((rows, 32), np.uint8, order="F"),
    "strided in 3-D": lambda rows: np.zeros((rows // 100, 101, 32), np.float32)[:, 1:],
}


@pytest.mark.parametrize("form", FORMS)
def test_memory_does_not_grow_with_the_rows(form, compile):
    net = mlpcore.MLP([32, 128, 2], compile=compile, device="cpu")

    def beyond_the_output(x):
        net(x[:2])
        tracemalloc.start()
        y = net(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - y.nbytes

    few, many = (beyond_the_output(FORMS[form](rows)) for rows in (20_000, 100_000))
    assert many < few + 100_000


@needs_proc
def test_native_memory_does_not_grow_with_the_rows(run_python):
    source = """
net, x = mlpcore.MLP([2, 256, 256, 1], device="cpu"), np.ones((200_000, 2), np.float32)
net(x[:1000])
before = megabytes("VmHWM")
net(x)
print(megabytes("VmHWM") - before)
"""
    assert float(run_python(RESIDENT + source)) < 10  # a hidden layer would take 200


def test_calls_leak_no_references():
    net, x = mlpcore.MLP([3, 4, 2]), np.ones((2, 3), np.float32)
    declined = x.astype(float)
    net(x), net(declined)
    watched = x, declined, x.dtype, None, np.ndarray
    gc.collect()
    before = [sys.getrefcount(each) for each in watched]
    for _ in range(2000):
        net(x), net(declined)
    gc.collect()
    after = [sys.getrefcount(each) for each in watched]  # before np.testing is first imported
    np.testing.assert_allclose(after, before, atol=100)
    result = weakref.ref(net(x))
    assert result() is None


def test_dropping_a_network_frees_its_weights():
    net = mlpcore.MLP([3, 4, 2])
    net(np.ones(3, np.float32))
    weight = weakref.ref(net._store.home.arrays["0.weight"])
    del net
    gc.collect()
    assert weight() is None


def test_the_first_weights_need_no_collection_to_be_freed():
    mlpcore.MLP([2, 2])
    gc.disable()
    tracemalloc.start()
    try:
        mlpcore.MLP([1000, 1000])
        assert tracemalloc.get_traced_memory()[0] < 1 << 20
    finally:
        tracemalloc.stop()
        gc.enable()


@needs_proc
def test_calls_and_networks_leak_no_memory(run_python):
    source = """
from mlpcore.backends import cache
from mlpcore.backends.cpu import host, jit
from mlpcore.backends.cpu.codegen import generate
x = np.ones((3, 200), np.float32)
net, target = mlpcore.MLP([200, 200, 2]), host.target()
text, _ = generate(net._architecture().forward, frozenset(), frozenset(), target)
code = jit.assemble(text, target)
def churn():
    for _ in range(100):
        mlpcore.MLP([200, 200, 2])(x)
    for _ in range(300):
        jit.Library(code, target, ["job0"])
    for _ in range(100_000):
        net(x[0])
    return megabytes()
print(-churn() + churn())
"""
    assert float(run_python(RESIDENT + source)) < 3
