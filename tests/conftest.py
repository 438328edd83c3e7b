import os
import subprocess
import sys
import textwrap
from dataclasses import replace

import array_api_strict
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from running import run_recorded

import mlpcore
from mlpcore.backends import dispatch, programs
from mlpcore.backends.cpu import host
from mlpcore.backends.cpu.runtime import runtime

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache of compiled code."""
    os.environ.setdefault("MLPCORE_CACHE", str(tmp_path_factory.mktemp("cache")))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and dispatch.best_place() is dispatch.CPU:
        pytest.skip("no GPU answers")


LIBRARIES = ["numpy", "strict", pytest.param("cupy", marks=pytest.mark.gpu)]


def _place(library):
    if library == "numpy":
        return dispatch.place_of(np.zeros(1))
    if library == "cupy":
        return dispatch.card(0)
    device = array_api_strict.Device("device1")
    return dispatch.place_of(array_api_strict.zeros(1, device=device))


@pytest.fixture(params=LIBRARIES)
def place(request):
    """Each array library in turn: `place.xp`, and `place.put(array)` to bring data there."""
    return _place(request.param)


@pytest.fixture(params=[True, False], ids=["compiled", "interpreted"])
def compile(request):
    return request.param


@pytest.fixture(params=[128, 256, 512])
def vector_bits(request, monkeypatch):
    """Each vector width that this processor can run."""
    monkeypatch.setenv("MLPCORE_VECTOR_BITS", str(request.param))
    if mlpcore.devices()[0].vector_bits != request.param:
        pytest.skip(f"this processor has no {request.param}-bit vectors")
    return request.param


@pytest.fixture(params=["host", "sse2"])
def processor(request, monkeypatch):
    """Code for this processor, and for the oldest x86-64: no fused multiply-add, no rounding."""
    if request.param == "sse2":
        if not host.target().is_x86:
            pytest.skip("not an x86 processor")
        oldest = replace(host.target(), cpu="x86-64", features="", vector_bits=128, registers=16)
        monkeypatch.setattr(host, "target", lambda: oldest)


@pytest.fixture(params=[*LIBRARIES, "compiled"])
def evaluate(request):
    """Runs `f(xp, batch, *weights)` on host arrays: directly in each library, and compiled."""
    if request.param == "compiled":
        return lambda f, batch, *weights: run_recorded(f, batch, weights=weights)
    place = _place(request.param)

    def directly(f, *arrays):
        with np.errstate(all="ignore"):
            return dispatch.to_host(f(place.xp, *map(place.put, arrays)))

    return directly


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def run_python(tmp_path):
    """Runs source in a new interpreter, which must succeed, and gives what it printed."""

    def run(source, **environment):
        command = [sys.executable, "-c", textwrap.dedent(source)]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, timeout=120
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().strip()

    return run


@pytest.fixture
def set_threads():
    """Sets the number of threads that compiled code uses, until the test ends."""
    yield runtime().set_threads
    runtime().set_threads(host.thread_count())


@pytest.fixture
def builds(monkeypatch):
    """The graphs that have been made into programs."""
    graphs, build = [], programs.build
    monkeypatch.setattr(programs, "build", lambda g, *rest: graphs.append(g) or build(g, *rest))
    return graphs
