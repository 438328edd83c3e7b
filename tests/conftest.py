import os

import array_api_strict
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import mlpcore
from mlpcore.backends import dispatch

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


@pytest.fixture(params=["numpy", "strict", pytest.param("cupy", marks=pytest.mark.gpu)])
def place(request):
    """Each array library in turn: `place.xp`, and `place.put(array)` to bring data there."""
    if request.param == "numpy":
        return dispatch.place_of(np.zeros(1))
    if request.param == "cupy":
        return dispatch.card(0)
    device = array_api_strict.Device("device1")
    return dispatch.place_of(array_api_strict.zeros(1, device=device))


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
