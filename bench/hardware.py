"""The device that a run uses, and the environment of the processes that it starts."""

import os
import sys
from dataclasses import dataclass

import mlpcore
from mlpcore.bench import avx2

# These pin OpenBLAS to kernels of another processor, or trade float32 for tf32.
_DISTORTING = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "CUPY_TF32",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
)


@dataclass(frozen=True)
class Hardware:
    name: str  # "cpu" or "cuda:N".
    description: str
    threads: int
    vector_bits: int
    precision: str = "full"  # Of the matrix products.
    held_to_avx2: bool = False

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"

    @property
    def card(self) -> int:
        return int(self.name.partition(":")[2])


def find(name: str) -> Hardware:
    """The device called `name`, where "cuda" is the first card."""
    devices = mlpcore.devices()
    for device in devices:
        if device.name in (name, f"{name}:0", name.partition(":")[0]):
            if not device.available:
                cause = device.description.rstrip(".")
                raise mlpcore.DeviceError(f"{name} is not available: {cause}. {device.fix}")
            if device.name.startswith(name):
                return Hardware(device.name, device.description, device.threads, device.vector_bits)
    names = ", ".join(device.name for device in devices if device.available)
    raise mlpcore.DeviceError(f"there is no device {name!r}; use one of: {names}")


def child_environment(hardware: Hardware, cache: str) -> dict[str, str]:
    """For `python -P`: the same modules as here, with compiled code kept in `cache`."""
    environment = {key: value for key, value in os.environ.items() if key not in _DISTORTING}
    if hardware.held_to_avx2:
        environment |= avx2.SWITCHES
    return environment | {
        "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),
        "MLPCORE_CACHE": cache,
        "TRITON_CACHE_DIR": os.path.join(cache, "triton"),
        # OpenBLAS's idle threads then spin for 2^24 cycles: enough to bridge the gap between
        # two products, and a sixteenth of the usual wait for them to stop.
        "OPENBLAS_THREAD_TIMEOUT": "24",
        "JAX_PLATFORMS": "cuda,cpu" if hardware.is_gpu else "cpu",
        # JAX would take three quarters of a card that the other libraries need too.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # A pool of compiler processes would still be starting while others are timed.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }
