"""What can run a network on this machine, and for what cannot, why."""

from dataclasses import dataclass

from mlpcore.backends import dispatch
from mlpcore.backends.cpu import host


@dataclass(frozen=True)
class Device:
    name: str
    available: bool
    description: str
    """The processor or card; or, if it is not available, the cause."""
    fix: str = ""
    threads: int = 0
    vector_bits: int = 0
    compiles: bool = False
    """Whether `compile=True` gives generated code there."""


def devices() -> list[Device]:
    """The CPU, then each GPU. This starts CUDA if there is one."""
    bits, threads = host.target().vector_bits, host.thread_count()
    description = f"{host.model_name()}, {bits}-bit vectors, {threads} thread{'s' * (threads > 1)}"
    found = [Device("cpu", True, description, threads=threads, vector_bits=bits, compiles=True)]
    try:
        count = dispatch.card_count()
    except dispatch.DeviceError as error:
        return [*found, Device("cuda", False, error.cause, error.fix)]
    return found + [_card(index) for index in range(count)]


def _card(index: int) -> Device:
    import cupy

    from mlpcore.backends.cuda import driver

    try:
        place = dispatch.card(index)
    except dispatch.DeviceError as error:
        return Device(f"cuda:{index}", False, error.cause, error.fix)
    card = cupy.cuda.runtime.getDeviceProperties(index)
    major, minor = divmod(cupy.cuda.runtime.driverGetVersion() // 10, 100)
    description = (
        f"{card['name'].decode()}, {card['totalGlobalMem'] / 2**30:.0f} GiB, "
        f"sm_{driver.card_at(place.device.id).capability}, driver for CUDA {major}.{minor}"
    )
    if obstacle := driver.obstacle(place):
        description += f"; no generated kernels: {obstacle}"
    return Device(place.name, True, description, compiles=not obstacle)
