"""One network in several threads, and across a fork."""

import inspect
import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import mlpcore
from mlpcore.backends.cpu.runtime import runtime

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
FORKING = """
import os, signal, threading, numpy as np, mlpcore
x = np.random.default_rng(0).standard_normal((3000, 16), np.float32)
def works(net):
    return np.allclose(net(x), net.eager(x), atol=1e-4)
def in_child(check):
    if not (pid := os.fork()):
        signal.alarm(30)
        os._exit(not check())
    assert os.waitpid(pid, 0)[1] == 0, "the child failed or hung"
"""


@pytest.fixture(autouse=True)
def _native_threads(set_threads):
    set_threads(3)


def test_threads_share_a_network_from_its_first_call(compile):
    net = mlpcore.MLP([9, 70, 3], "gelu", "layer", seed=0, compile=compile)
    rng, twin = np.random.default_rng(0), net.copy()
    batches = [rng.standard_normal((n, 9)).astype(t) for n in (1, 7, 900) for t in "fd"] * 40
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(net, batches))
    for x, found in zip(batches, results, strict=True):
        np.testing.assert_array_equal(found, twin(x))


def test_a_call_sees_the_old_weights_or_the_new():
    nets = [mlpcore.MLP([9, 200, 200, 3], seed=seed) for seed in (0, 1)]
    x = np.random.default_rng(0).standard_normal((200, 9), np.float32)
    states, answers = [n.state_dict() for n in nets], {n(x).tobytes() for n in nets}
    with ThreadPoolExecutor(3) as pool:
        calls = pool.map(lambda _: nets[0](x).tobytes(), range(400))
        for turn in range(60):
            nets[0].load_state_dict(states[turn % 2])
        assert set(calls) <= answers


def test_threads_use_a_network_of_open_width_at_different_widths():
    net = mlpcore.Sequential([mlpcore.Activation("relu")])
    batches = [np.arange(-1, width, dtype=np.float32) for width in (1, 2, 3)] * 40
    with ThreadPoolExecutor(3) as pool:
        for x, found in zip(batches, pool.map(net, batches), strict=True):
            np.testing.assert_array_equal(found, x.clip(0))


def test_a_long_call_lets_other_threads_run():
    net, x = mlpcore.MLP([2, 512, 512, 1]), np.ones((50_000, 2), np.float32)
    net(x[:1])
    pool_is_busy = runtime()._slots[mlpcore.backends.cpu.threads.SLOT.index("busy") :]
    caller, seen = threading.Thread(target=net, args=[x]), False
    caller.start()
    while caller.is_alive() and not seen:
        seen = pool_is_busy[0] == 1
    caller.join()
    assert seen


@needs_fork
def test_forks_while_other_threads_compile_and_call(run_python, tmp_path):
    source = """
net, stop = mlpcore.MLP([16, 128, 4]), threading.Event()
def call():
    while not stop.is_set():
        net(x)
def build():
    for width in range(1, 1000):
        mlpcore.MLP([16, width, 2])(x[:1])
        if stop.is_set():
            break
threads = [threading.Thread(target=f, daemon=True) for f in (call, build)]
for thread in threads:
    thread.start()
for width in range(1, 7):
    in_child(lambda: works(net) and works(mlpcore.MLP([16, width])))
stop.set()
for thread in threads:
    thread.join()
print(works(net))
"""
    cold = str(tmp_path / "cache")
    assert run_python(FORKING + source, OMP_NUM_THREADS="2", MLPCORE_CACHE=cold) == "True"


@needs_fork
def test_a_fork_while_another_thread_builds_a_graph(run_python):
    source = """
from mlpcore.architecture import Architecture
net, inside, apply = mlpcore.MLP([16, 4]), threading.Event(), Architecture.apply
def stuck(*arguments):
    Architecture.apply = apply
    with net._store.lock:
        inside.set()
        threading.Event().wait()
Architecture.apply = stuck
threading.Thread(target=net, args=[x], daemon=True).start()
inside.wait()
in_child(lambda: works(net))
print("done")
"""
    assert run_python(FORKING + source) == "done"


@needs_fork
def test_a_child_can_release_the_lock_that_it_forked_under(run_python):
    source = """
import os
from mlpcore.backends.locks import ForkSafeLock
with ForkSafeLock():
    pid = os.fork()
print(os.waitpid(pid, 0)[1]) if pid else os._exit(0)
"""
    assert run_python(source) == "0"


def interrupted_at(moment, call):
    """Whether it got that far. Python hears Ctrl-C as a function starts or a built-in returns."""
    moments = itertools.count(1)

    def profile(frame, event, function):
        starts = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        returns = event == "c_return" and function is not sys.setprofile
        if (starts or returns) and next(moments) == moment:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        sys.setprofile(profile)
        try:
            call()
        finally:
            sys.setprofile(None)
    return next(moments) > moment


@pytest.mark.parametrize(
    "use",
    [
        lambda net, x: net.step(x, x),
        lambda net, x: net.step(x, x, lambda xp, output, y: (output - y) ** 2),
        lambda net, x: net.fit(x, x, epochs=1),
        lambda net, x: net.load_state_dict({k: -w for k, w in net.state_dict().items()}),
        lambda net, x: net.blend(mlpcore.MLP([2, 2]), 0.5),
        lambda net, x: net.eager(x),
        lambda net, x: net.jacobian(x),
    ],
    ids=["step", "own loss", "fit", "load_state_dict", "blend", "eager", "jacobian"],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # in a finalizer
def test_ctrl_c_at_any_moment_leaves_a_sound_network_to_other_threads(use):
    net, x = mlpcore.MLP([2, 2], seed=0), np.ones((1, 2))

    def call():
        use(net, x)
        net(x)

    for moment in itertools.count(1):
        call()
        if not interrupted_at(moment, call):
            break
        np.testing.assert_allclose(net(x), net.eager(x), atol=1e-6)
    assert moment > 10
    other = threading.Thread(target=net.step, args=[x, x], daemon=True)
    other.start()
    other.join(20)
    assert not other.is_alive()
