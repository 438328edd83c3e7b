"""What kernels need from CuPy: a card's limits, loading a cubin, and capturing launches."""

import functools
from collections.abc import Callable
from typing import Any

import cupy

from mlpcore.backends.cuda import toolchain
from mlpcore.backends.cuda.plan import Binary, Card
from mlpcore.backends.cuda.source import NAME
from mlpcore.backends.dispatch import DeviceError, Place

_SHARED_WITHOUT_ASKING = 48 << 10


def card_at(place: Place) -> Card:
    runtime = cupy.cuda.runtime
    most = runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin
    shared = runtime.deviceGetAttribute(most, place.device.id)
    return Card(int(place.device.compute_capability), shared)


def obstacle(place: Place) -> str | None:
    """Why this card cannot have generated kernels."""
    if (capability := card_at(place).capability) < toolchain.OLDEST_CAPABILITY:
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
            'update the driver, install an older Triton, or use compile="auto"',
        ) from None
    if binary.shared_bytes > _SHARED_WITHOUT_ASKING:
        most = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.funcSetAttribute(function.ptr, most, binary.shared_bytes)
    return function


def capture(launch: Callable[[Any], None]) -> Any:
    """A CUDA graph of what `launch(stream)` would do. It can be launched on any stream."""
    # The default stream cannot be captured, and other threads may be using it meanwhile.
    stream = cupy.cuda.Stream(non_blocking=True)
    stream.begin_capture()
    try:
        launch(stream)
    finally:
        graph = stream.end_capture()
    return graph
