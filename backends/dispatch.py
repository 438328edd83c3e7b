"""From a device name to an array library, and arrays from one to another."""

import functools
import os
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from mlpcore.backends.locks import cached_property

Array = Any
"""An array of any library that follows the Array API."""
Namespace = Any
"""Such a library's functions: `xp`."""

_DLPACK_CUDA = (2, 13)
_INSTALL = 'install the extra for your driver: pip install ".[cuda12]" or ".[cuda13]"'


class DeviceError(RuntimeError):
    """A device that was asked for cannot be used."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}" if self.fix else self.cause


@dataclass(frozen=True)
class Place:
    """A library and one of its devices."""

    name: str
    xp: Namespace
    device: Any = None

    @cached_property
    def key(self) -> str:
        return f"{self.name} {self.xp.__name__} {self.device}"

    @cached_property
    def is_card(self) -> bool:
        return self.name.startswith("cuda:")

    def current(self) -> AbstractContextManager[Any]:
        """CuPy computes on the thread's current card, wherever the operands are."""
        return _OnCard(self.device.id) if self.is_card else nullcontext()

    def put(self, x: Array) -> Array:
        """`x` as an array of this place, without a copy if it is here already."""
        if self.xp is np:
            return to_host(x)
        is_here = card_of(x) == self.name
        if is_here and compat.is_cupy_array(x):
            return x
        with self.current():
            if is_here:  # DLPack would lose the sign that PyTorch keeps apart in some views
                return self.xp.from_dlpack(x.resolve_neg() if compat.is_torch_array(x) else x)
            host = np.require(to_host(x), requirements=["C", "W"])
            if self.is_card:
                # Once the copy is complete, any stream may read it, and pinned memory may change.
                return self.xp.asarray(host, device=self.device, blocking=True)
            return self.xp.asarray(host, device=self.device)

    def fill(self, array: Array, values: Array) -> None:
        """Write the first items of a contiguous array of this place, from the host or from here."""
        if self.xp is np:
            if values.shape == array.shape:
                array[...] = values
            else:
                array.reshape(-1)[: values.size] = values.reshape(-1)
            return
        if not self.is_card:
            items = self.xp.astype(self.put(values.reshape(-1, *array.shape[1:])), array.dtype)
            array[: items.shape[0], ...] = items
            return
        with self.current():
            if isinstance(values, np.ndarray):
                first = array if values.size == array.size else array.reshape(-1)[: values.size]
                first.set(np.ascontiguousarray(values, array.dtype).reshape(first.shape))
                return
            fits = values.dtype == array.dtype and values.size <= array.size
            if not (fits and array.flags.c_contiguous):
                raise ValueError(f"{values.dtype}{values.shape} cannot fill {array.shape}")
            values = values if values.flags.c_contiguous else values.copy(order="C")
            array.data.copy_from_device_async(values.data, values.nbytes)

    def zeros(self, shape: tuple[int, ...], dtype: str) -> Array:
        with self.current():
            return self.xp.zeros(shape, dtype=getattr(self.xp, dtype), device=self.device)


CPU = Place("cpu", np)


class _OnCard:
    """Unlike CuPy's `Device`, it also gives a new thread the context that launches need."""

    def __init__(self, index: int) -> None:
        import cupy

        self._cuda, self._index = cupy.cuda, index

    def __enter__(self) -> None:
        _forbid_forked_cuda()
        self._previous = self._cuda.runtime.getDevice()
        self._cuda.runtime.setDevice(self._index)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._previous != self._index:
            self._cuda.runtime.setDevice(self._previous)
        if isinstance(error, self._cuda.memory.OutOfMemoryError):
            raise MemoryError(
                f"cuda:{self._index} is out of memory. Lower batch_size or the rows of a call, "
                "pass the data as NumPy arrays, which go through in pieces, free other arrays on "
                f'the card, or use device="cpu". The network is still usable. (CuPy: {error})'
            ) from None


def check_name(device: object) -> str:
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}')
    return device


def resolve(device: str) -> Place | None:
    """The place that a name stands for. None leaves the choice to each call."""
    if check_name(device) == "auto":
        device = os.environ.get("MLPCORE_DEVICE") or "auto"
        try:
            check_name(device)
        except ValueError as error:
            raise ValueError(f"MLPCORE_DEVICE is wrong: {error}") from None
    if device in ("auto", "cpu"):
        return CPU if device == "cpu" else None
    return card(int(device.partition(":")[2] or 0))


_cuda_process: int | None = None


def _forbid_forked_cuda() -> None:
    if _cuda_process not in (None, os.getpid()):
        raise DeviceError(
            "CUDA was started before this process was forked, and does not survive a fork",
            'start processes with the "spawn" method, or use device="cpu" in them',
        )


def card_count() -> int:
    """How many cards CUDA sees, which is at least one."""
    global _cuda_process
    _forbid_forked_cuda()
    try:
        import cupy
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"fails to load ({error})"
        raise DeviceError(f"CuPy {cause}", _INSTALL) from None
    try:
        count: int = cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        raise DeviceError(
            f"CUDA finds no GPU ({error})",
            'check the driver with nvidia-smi and CUDA_VISIBLE_DEVICES, or use device="cpu"',
        ) from None
    _cuda_process = os.getpid()
    return count


def card(index: int) -> Place:
    if index >= (count := card_count()):
        raise DeviceError(
            f"there is no cuda:{index}", f"this machine has cuda:0 to cuda:{count - 1}"
        )
    return _working_card(index)


@functools.cache
def _working_card(index: int) -> Place:
    import array_api_compat.cupy as xp
    import cupy

    place = Place(f"cuda:{index}", xp, cupy.cuda.Device(index))
    try:
        with place.current():
            ones = xp.ones((2, 2), dtype=xp.float32)
            float(xp.sum(ones @ ones))
    except Exception as error:
        raise DeviceError(f"cuda:{index} cannot run a kernel ({error})", _INSTALL) from None
    return place


@functools.cache
def _first_card(process: int) -> Place | None:
    try:
        return card(0)
    except DeviceError:
        return None


def best_place() -> Place:
    """The first card if it works, else the CPU."""
    return _first_card(os.getpid()) or CPU


def card_of(x: Array) -> str | None:
    """The name of the card that holds an array."""
    if isinstance(x, np.ndarray) or not hasattr(x, "__dlpack_device__"):
        return None
    kind, index = x.__dlpack_device__()
    return f"cuda:{index}" if kind in _DLPACK_CUDA else None


def beside(x: Any) -> AbstractContextManager[Any]:
    """With the card that holds `x` current, if there is one."""
    name = card_of(x)
    return _OnCard(int(name.partition(":")[2])) if name else nullcontext()


def is_foreign(x: object) -> bool:
    """Whether `x` is an array of a library other than NumPy."""
    return not isinstance(x, np.ndarray | np.generic) and bool(compat.is_array_api_obj(x))


def place_of(x: Array) -> Place:
    if not is_foreign(x):
        return CPU
    name = card_of(x) if compat.is_cupy_array(x) else None
    return Place(name or "other", compat.array_namespace(x), compat.device(x))


def to_host(x: Array) -> NDArray[Any]:
    if type(x) is np.ndarray:
        return x
    if not is_foreign(x) or compat.is_jax_array(x):
        return np.asarray(x)
    if compat.is_cupy_array(x):
        _forbid_forked_cuda()  # "auto" may have left the weights on a card
        return np.asarray(x.get())
    if compat.is_torch_array(x):
        return np.asarray(x.cpu().resolve_neg())
    default = compat.array_namespace(x).__array_namespace_info__().default_device()
    return np.asarray(compat.to_device(x, default))


def like(result: Array, model: Array) -> Array:
    """`result` in the library and on the device of `model`."""
    place = place_of(model)
    if place.name == "other" and card_of(result) == card_of(model) is not None:
        # The model's stream is made to wait for CuPy's on the current card.
        with place_of(result).current():
            return place.xp.from_dlpack(result)
    return place.put(result)
