"""Device names, and arrays between libraries."""

import os
import sys
from types import ModuleType

import numpy as np
import pytest
from gpu_support import stand_in
from gpu_support.fixtures import card, machine  # noqa: F401

import mlpcore
from mlpcore.backends import dispatch

# ruff: noqa: F811

X = np.random.default_rng(0).standard_normal((6, 4), np.float32)


class Tensor:
    """An array of some other GPU library, which works on its own stream."""

    STREAM = 77

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.device = array, array.shape, array.dtype, "gpu"
        self.handed_to = []

    def __array_namespace__(self, api_version=None):
        library = ModuleType("other")
        library.from_dlpack = lambda x: Tensor(x.__dlpack__(stream=self.STREAM))
        return library

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream):
        self.handed_to.append(stream)
        return self.array


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CUDA", 0, None])
def test_a_wrong_name_is_refused(name):
    with pytest.raises(ValueError, match="device must be"):
        dispatch.resolve(name)


def test_the_variable_sets_auto_and_is_named_when_wrong(machine, monkeypatch):
    assert dispatch.resolve("auto") is None
    monkeypatch.setenv("MLPCORE_DEVICE", "cuda:1")
    assert (dispatch.resolve("auto").name, dispatch.resolve("cpu").name) == ("cuda:1", "cpu")
    monkeypatch.setenv("MLPCORE_DEVICE", "gpu")
    with pytest.raises(ValueError, match="MLPCORE_DEVICE"):
        dispatch.resolve("auto")


def test_each_missing_thing_is_named_with_its_fix(machine, monkeypatch):
    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    with pytest.raises(mlpcore.DeviceError, match=r"no cuda:2.*cuda:0 to cuda:1"):
        dispatch.resolve("cuda:2")
    monkeypatch.setattr(stand_in.cupy.cuda.runtime, "getDeviceCount", no_driver)
    with pytest.raises(mlpcore.DeviceError, match=r"InsufficientDriver.*nvidia-smi"):
        dispatch.resolve("cuda")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(mlpcore.DeviceError, match=r"not installed.*pip install"):
        dispatch.resolve("cuda")
    assert dispatch.best_place() is dispatch.CPU


def test_cuda_is_refused_after_a_fork(machine, monkeypatch):
    net = mlpcore.MLP([4, 2], device="cuda")
    monkeypatch.setattr(dispatch, "_cuda_process", os.getpid() + 1)
    with pytest.raises(mlpcore.DeviceError, match="spawn"):
        net(X)


def test_arrays_go_to_the_card_and_back(card):
    on_card = card.put(X[::2])
    assert dispatch.card_of(on_card) == "cuda:0"
    assert card.put(on_card) is on_card
    np.testing.assert_array_equal(dispatch.to_host(on_card), X[::2])


def test_a_copy_to_the_card_is_complete_before_another_stream_can_read_it(machine):
    place = dispatch.card(0)
    machine.log.clear()
    place.put(X)
    assert machine.log == [("to card", True)]


@pytest.mark.parametrize("compile", ["auto", True])
def test_another_librarys_array_goes_in_and_out_in_stream_order_with_no_copy(machine, compile):
    if compile is True:
        pytest.importorskip("triton")
    net = mlpcore.MLP([4, 2], compile=compile, seed=0)
    x = Tensor(dispatch.card(1).put(X))
    net(x)
    with stand_in.Device(1), stand_in.Stream() as stream, stand_in.Device(0):
        machine.log.clear()
        y = net(x)
    assert x.handed_to[-1] == stream.ptr
    assert machine.log[-1] == ("order", 1, stream.ptr, Tensor.STREAM)
    assert machine.count("to host") == machine.count("to card") == 0
    np.testing.assert_allclose(y.array.get(), net.eager(X), 1e-5, 1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("compile", ["auto", True])
def test_torch_tensors_on_a_busy_side_stream(compile):
    torch = pytest.importorskip("torch")
    net, x = mlpcore.MLP([4, 9, 2], compile=compile, seed=0), torch.from_numpy(X).cuda()
    assert dispatch.card(0).put(x).data.ptr == x.data_ptr()
    late = torch.zeros_like(x)
    net(late)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        y = net(late.copy_(x))
        assert y.device == x.device
        np.testing.assert_allclose(y.cpu(), net.eager(X), 1e-4, 1e-5)


@pytest.mark.gpu
def test_torch_tensors_are_checked_at_every_call():
    torch = pytest.importorskip("torch")
    net, x = mlpcore.MLP([4, 9, 2], seed=0), torch.from_numpy(X).cuda()
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    for given, meant in ((x, X), (negated, -X), (x.double(), X), (x.cpu(), X), (x, X)):
        y = net(given)
        assert y.device == given.device
        np.testing.assert_allclose(y.cpu(), net.eager(meant), 1e-4, 1e-5)
    with pytest.raises(TypeError, match="requires gradients"):
        net(x.clone().requires_grad_())


@pytest.mark.gpu
@pytest.mark.parametrize("compile", ["auto", True])
def test_jax_arrays(compile, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    net = mlpcore.MLP([4, 9, 2], compile=compile, seed=0)
    x = jax.device_put(X, jax.devices("gpu")[0])
    assert dispatch.card(0).put(x).data.ptr == x.unsafe_buffer_pointer()
    y = net(x)
    assert y.devices() == x.devices()
    np.testing.assert_allclose(y, net.eager(X), 1e-4, 1e-5)
