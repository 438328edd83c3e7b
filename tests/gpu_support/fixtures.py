"""Fixtures for the tests of the GPU code, which import those that they use."""

import sys
from importlib import import_module
from importlib.util import find_spec

import pytest

from gpu_support import stand_in
from mlpcore.backends import dispatch
from mlpcore.backends.cuda import scale, toolchain
from mlpcore.training import order, problem

_USERS_OF_CUPY = [
    f"mlpcore.backends.cuda.{name}"
    for name in ("driver", "workspace", "launching", "program", "calls")
]


def _forget_cards():
    dispatch._working_card.cache_clear()
    dispatch._first_card.cache_clear()
    order._programs.clear()
    problem._trainers.clear()
    sys.modules[_USERS_OF_CUPY[0]].load.cache_clear()


@pytest.fixture
def machine(monkeypatch):
    """The stand-in for CuPy. Kernels are not compiled, and run in Triton's interpreter."""
    if find_spec("cupy"):
        for name in _USERS_OF_CUPY:  # so that they have the real one to go back to
            import_module(name)
    made = stand_in.install(monkeypatch)
    for name in _USERS_OF_CUPY:
        monkeypatch.setattr(import_module(name), "cupy", stand_in.cupy)
    monkeypatch.setattr(f"{_USERS_OF_CUPY[0]}.library", lambda: stand_in)
    monkeypatch.setattr(toolchain, "binary", stand_in.pretend_binary)
    monkeypatch.setattr(dispatch, "_cuda_process", None)
    monkeypatch.delenv("MLPCORE_DEVICE", raising=False)
    _forget_cards()
    yield made
    _forget_cards()


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def card(request):
    """The place "cuda:0": of the stand-in, and of a real card if there is one."""
    if request.param == "stand-in":
        request.getfixturevalue("machine")
    return dispatch.card(0)


@pytest.fixture
def tuned_for(monkeypatch):
    """Makes any number of rows get the kernels of this number, which tests could not afford."""
    return lambda rows: monkeypatch.setattr(scale, "typical_rows", lambda _: rows)


@pytest.fixture
def triton():
    return pytest.importorskip("triton")
