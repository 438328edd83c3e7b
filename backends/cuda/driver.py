"""What kernels need from CUDA: a card's limits, and loading, launching and capturing a cubin."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from mlpcore.backends.cuda import toolchain
from mlpcore.backends.cuda.plan import Binary, Card
from mlpcore.backends.cuda.source import NAME
from mlpcore.backends.dispatch import DeviceError, Place

_SHARED_WITHOUT_ASKING = 48 << 10
_NO_SCRATCH = [np.zeros(1, np.uint64)] * 2
# A CUlaunchAttribute: its id, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, and its value.
_START_EARLY = (ctypes.c_int * 18)(6, 0, 1)


def card_at(index: int) -> Card:
    runtime = cupy.cuda.runtime
    most = runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin
    shared = runtime.deviceGetAttribute(most, index)
    return Card(int(cupy.cuda.Device(index).compute_capability), shared)


def obstacle(place: Place) -> str | None:
    """Why this card cannot have generated kernels."""
    if (capability := card_at(place.device.id).capability) < toolchain.OLDEST_CAPABILITY:
        return f"Triton needs sm_{toolchain.OLDEST_CAPABILITY} or newer, not sm_{capability}"
    return None if toolchain.is_installed() else "Triton is not installed (it needs Linux)"


@functools.lru_cache(maxsize=1024)
def load(binary: Binary, card: int) -> Any:
    """A function to launch on `card`, which is current. It keeps its module loaded."""
    driver, module = cupy.cuda.driver, cupy.cuda.Module()
    try:
        module.load(binary.cubin)
        function = module.get_function(NAME)
    except driver.CUDADriverError as error:
        raise DeviceError(
            f"cuda:{card} cannot load a kernel that Triton compiled ({error})",
            "update the driver, install an older Triton, or use compile=False",
        ) from None
    if binary.shared_bytes > _SHARED_WITHOUT_ASKING:
        most = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.funcSetAttribute(function.ptr, most, binary.shared_bytes)
    return function


class Configuration(ctypes.Structure):
    """A CUlaunchConfig."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


@functools.cache
def library() -> Any:
    """CuPy cannot start a kernel early, so launches go straight to the driver that it loaded."""
    return ctypes.CDLL("libcuda.so.1")


class Kernel:
    """Each of its arguments is an array of one element, which is read at every launch."""

    def __init__(
        self,
        binary: Binary,
        card: int,
        grid: tuple[int, int],
        arguments: list[NDArray[Any]],
        starts_early: bool,
    ) -> None:
        self._function, self._arguments = load(binary, card), arguments + _NO_SCRATCH
        self._configuration = Configuration(
            (*grid, 1),
            (binary.threads, 1, 1),
            binary.shared_bytes,
            attributes=ctypes.addressof(_START_EARLY),
            attribute_count=starts_early,
        )
        addresses = [argument.__array_interface__["data"][0] for argument in self._arguments]
        self._launch = functools.partial(
            library().cuLaunchKernelEx,
            ctypes.pointer(self._configuration),
            ctypes.c_void_p(self._function.ptr),
            (ctypes.c_void_p * len(addresses))(*addresses),
            None,
        )

    def launch(self, stream: int) -> None:
        self._configuration.stream = stream
        if status := self._launch():
            raise cupy.cuda.driver.CUDADriverError(status)


def capture(kernels: Sequence[Kernel]) -> Any:
    """A CUDA graph of these launches. It can be launched on any stream."""
    # The default stream cannot be captured, and other threads may be using it meanwhile.
    stream = cupy.cuda.Stream(non_blocking=True)
    stream.begin_capture()
    try:
        for kernel in kernels:
            kernel.launch(stream.ptr)
    finally:
        graph = stream.end_capture()
    return graph
