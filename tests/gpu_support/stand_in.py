"""A stand-in for CuPy: NumPy behind CuPy's names, on two cards that do not exist.

It is at least as strict as CuPy: host and card arrays do not mix, and work needs its card to be
current. Fresh memory is filled with rubbish. `machine.log` lists what would have been queued.
"""

import ctypes
import functools
import json
import re
import sys
import weakref
from dataclasses import dataclass, field
from types import ModuleType, SimpleNamespace

import numpy as np

from mlpcore.backends.cuda.plan import ALIGNMENT, Binary
from mlpcore.backends.cuda.toolchain import Request


@dataclass
class Machine:
    capability: str = "90"
    shared_bytes: int = 232_448
    memory_bytes: float = 2.0**33
    current: int = 0
    streams: dict = field(default_factory=dict)
    blocks: dict = field(default_factory=dict)
    """The size of each live allocation, by its address."""
    most_used: int = 0
    log: list = field(default_factory=list)

    def count(self, event):
        return sum(entry[0] == event for entry in self.log)


machine = Machine()
_handles = weakref.WeakValueDictionary()


class OutOfMemoryError(MemoryError):
    pass


class CUDADriverError(RuntimeError):
    pass


class Device:
    def __init__(self, device=None):
        self.id = machine.current if device is None else int(device)

    def __eq__(self, other):
        """Which leaves it unhashable, as CuPy's is."""
        return isinstance(other, Device) and self.id == other.id

    def __int__(self):
        return self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        self._previous, machine.current = machine.current, self.id

    def __exit__(self, *exception):
        machine.current = self._previous

    @property
    def compute_capability(self):
        return machine.capability

    def use(self):
        machine.current = self.id

    def synchronize(self):
        machine.log.append(("wait",))


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr, self._captured, self._non_blocking = 0 if null else id(self), None, non_blocking
        _handles[self.ptr] = self

    def __enter__(self):
        self._previous, machine.streams[machine.current] = get_current_stream(), self
        return self

    def __exit__(self, *exception):
        machine.streams[machine.current] = self._previous

    def begin_capture(self):
        assert self._non_blocking and self._captured is None
        machine.log.append(("capture",))
        self._captured = []

    def end_capture(self):
        graph, self._captured = Graph(self._captured), None
        return graph

    def synchronize(self):
        machine.log.append(("wait",))


def get_current_stream():
    return machine.streams.setdefault(machine.current, Stream(null=True))


class Graph:
    def __init__(self, launches):
        self._launches = launches

    def launch(self):
        machine.log.append(("graph", get_current_stream().ptr))
        for launch in self._launches:
            launch()


class Event:
    def record(self):
        self._time = len(machine.log)
        machine.log.append(("event",))

    def synchronize(self):
        machine.log.append(("wait",))


def get_elapsed_time(start_event, end_event):
    """A millisecond for each entry in the log."""
    return float(end_event._time - start_event._time)


def pretend_binary(request, shared_bytes=64 << 10, spilled_bytes=0):
    """In place of compiling: a "cubin" that holds its own source."""
    parameters = request.text.partition("\n")[0].count(",") + 1
    sizes = (8,) * len(request.matrices) + (4,) * (parameters - len(request.matrices)) + (8, 8)
    cubin = json.dumps([request, shared_bytes, sizes]).encode()
    return Binary(cubin, 32 * request.warps, shared_bytes, 0, 32, spilled_bytes, sizes)


class Module:
    def load(self, cubin):
        self._cubin = cubin

    def get_function(self, name):
        return Function(self._cubin, name)


class Function:
    def __init__(self, cubin, name):
        request, self._shared, self._sizes = json.loads(cubin)
        self._request, self._card, self._allowed = Request(*request), machine.current, 48 << 10
        assert self._request.text.startswith(f"def {name}(")
        self.ptr = id(self)
        _handles[self.ptr] = self

    def _run(self, grid, args):
        from gpu_support import emulator

        assert machine.current == self._card, "launched on another card than it was loaded on"
        matrices = self._request.matrices
        addresses = args[: len(matrices)]
        for address, (_, aligned) in zip(addresses, matrices, strict=True):
            assert not (aligned and address % ALIGNMENT), "misaligned address"
        extents = [_allocation_at(address) for address in addresses]
        for row in re.findall(r"table \+ (\d+)", self._request.text):
            listed = (ctypes.c_uint64 * grid[1]).from_address(addresses[0] + 8 * grid[1] * int(row))
            extents += map(_allocation_at, listed)
        emulator.run(self._request, grid, addresses, args[len(matrices) :], extents)


def _allocation_at(address):
    owners = [(a, a + n) for a, n in list(machine.blocks.items()) if a <= address < a + n]
    assert owners, "the address of freed memory"
    return owners[0]


def cuLaunchKernelEx(configuration, handle, parameters, extra):
    """Of the driver's library."""
    given, function = configuration.contents, _handles[handle.value]
    assert tuple(given.block) == (32 * function._request.warps, 1, 1) and given.grid[2] == 1
    assert function._shared == given.shared_bytes <= function._allowed
    waits = "gdc_wait()" in function._request.text
    assert waits or not given.attribute_count, "a kernel that starts early must wait"
    args = [
        int.from_bytes(ctypes.string_at(address, size), "little")
        for address, size in zip(parameters, function._sizes, strict=True)
    ]
    assert args[-2:] == [0, 0]
    launch = functools.partial(function._run, tuple(given.grid[:2]), args[:-2])
    if given.stream and _handles[given.stream]._captured is not None:
        _handles[given.stream]._captured.append(launch)
    else:
        machine.log.append(("kernel", given.stream or 0))
        launch()
    return 0


def funcSetAttribute(f, attribute, value):
    assert attribute == 8 and value <= machine.shared_bytes
    _handles[f]._allowed = value


def deviceGetAttribute(attrib, device):
    return {97: machine.shared_bytes}[attrib]


def getDevice():
    return machine.current


def setDevice(device):
    machine.current = device


def getDeviceCount():
    return 2


def getDeviceProperties(device):
    return {"name": b"Stand-in", "totalGlobalMem": machine.memory_bytes}


def driverGetVersion():
    return 13000


def _adopted(values, card=None):
    """A NumPy result as an array on a card, which is charged for it unless it is a view."""
    base = values = np.asarray(values)
    while isinstance(base.base, np.ndarray):
        base = base.base
    if base.nbytes and (address := base.ctypes.data) not in machine.blocks:
        if (used := sum(machine.blocks.values()) + base.nbytes) > machine.memory_bytes:
            raise OutOfMemoryError(f"Out of memory allocating {base.nbytes:,} bytes")
        machine.blocks[address], machine.most_used = base.nbytes, max(machine.most_used, used)
        weakref.finalize(base, machine.blocks.pop, address, None)
    return ndarray(values, machine.current if card is None else card)


def _opened(x, host_too=False):
    if isinstance(x, tuple | list):
        return type(x)(_opened(item, host_too) for item in x)
    if isinstance(x, np.ndarray) and x.ndim and not host_too:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(x, ndarray) and x._card != machine.current:
        raise ValueError(f"the array is on card {x._card}, but card {machine.current} is current")
    return x._values if isinstance(x, ndarray) else x


def _on_card(function):
    def call(*args, device=None, **keywords):
        with Device(device):
            result = function(*_opened(args), **{k: _opened(v) for k, v in keywords.items()})
            if isinstance(result, tuple):
                return tuple(map(_adopted, result))
            return _adopted(result) if isinstance(result, np.ndarray | np.generic) else result

    if isinstance(function, np.ufunc):
        call.at = _on_card(function.at)
    return call


class MemoryPointer:
    def __init__(self, ptr, device_id):
        self.ptr, self.device_id = ptr, device_id

    def memset_async(self, value, size):
        assert self.device_id == machine.current
        ctypes.memset(self.ptr, value, size)

    def copy_from_device_async(self, src, size):
        assert self.device_id == src.device_id == machine.current
        ctypes.memmove(self.ptr, src.ptr, size)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, values, card):
        self._values, self._card = values, card
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim
        self.size, self.itemsize, self.nbytes = values.size, values.itemsize, values.nbytes
        self.flags, self.device = values.flags, Device(card)
        self.data = MemoryPointer(values.ctypes.data, card)

    def __getattr__(self, name):
        if name not in ("all", "any", "astype", "copy", "fill", "max", "min", "ravel", "sum"):
            raise AttributeError(name)
        return functools.partial(_on_card(getattr(np.ndarray, name)), self)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return _on_card(getattr(ufunc, method))(*inputs, **keywords)

    def __array_function__(self, function, types, args, keywords):
        return _on_card(function)(*args, **keywords)

    def __len__(self):
        return len(self._values)

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, np.ndarray | ndarray) for part in parts):
            return _adopted(_opened(self)[_opened(key, host_too=True)])
        return _adopted(self._values[key], self._card)

    def __setitem__(self, key, value):
        _opened(self)[_opened(key, host_too=True)] = _opened(value)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __str__(self):
        return str(self.get())

    def __dlpack_device__(self):
        return 2, self._card

    def __dlpack__(self, *, stream=None):
        """The consumer's stream waits for the one that is current, on the current card."""
        machine.log.append(("order", machine.current, get_current_stream().ptr, stream))
        return self

    @property
    def T(self):
        return ndarray(self._values.T, self._card)

    def reshape(self, *shape):
        return _adopted(self._values.reshape(*shape), self._card)

    def set(self, arr):
        assert (arr.shape, arr.dtype) == (self.shape, self.dtype) and self.flags.c_contiguous
        machine.log.append(("to card", True))
        _opened(self)[...] = arr

    def get(self):
        machine.log.append(("to host",))
        return self._values.copy()


def empty(shape, dtype=float):
    made = np.empty(shape, dtype)
    made.reshape(-1).view(np.uint8)[:] = 1 if made.dtype == bool else 0xFF  # NaN, or -1
    return _adopted(made)


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    if isinstance(a, ndarray):
        return _adopted(np.array(_opened(a), dtype, copy=copy, order=order or "K"))
    machine.log.append(("to card", blocking))
    return _adopted(np.array(a, dtype, order=order or "K"))


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def from_dlpack(array):
    with Device(array.__dlpack_device__()[1]):
        return array.__dlpack__(stream=get_current_stream().ptr or 1)


def _compat_asarray(obj, *, device=None, **keywords):
    with Device(device):
        return asarray(obj, **keywords)


def _numpy_on_card(name):
    if name.startswith("__"):
        raise AttributeError(name)
    found = getattr(np, name)
    return found if isinstance(found, type) or not callable(found) else _on_card(found)


def _module(name, **members):
    module = ModuleType(name)
    vars(module).update(members, __getattr__=_numpy_on_card, __version__="0")
    return module


def _named(*members, **more):
    return {member.__name__: member for member in members} | more


_runtime = _named(deviceGetAttribute, getDeviceCount, getDeviceProperties, driverGetVersion)
_runtime |= _named(getDevice, setDevice)
_driver = _named(funcSetAttribute, CUDADriverError)
_cuda = SimpleNamespace(
    **_named(MemoryPointer),
    **_named(Device, Stream, Event, Module, Function, Graph, get_current_stream, get_elapsed_time),
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(**_runtime, cudaDevAttrMaxSharedMemoryPerBlockOptin=97),
    driver=SimpleNamespace(**_driver, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES=8),
)
cupy = _module("cupy", **_named(ndarray, empty, asarray, asnumpy, from_dlpack, cuda=_cuda))
namespace = _module(
    "array_api_compat.cupy",
    **_named(empty, from_dlpack, asarray=_compat_asarray, reshape=ndarray.reshape),
)


def install(monkeypatch):
    """Until the test ends, `import cupy` finds the stand-in, on a fresh machine."""
    monkeypatch.setattr(sys.modules[__name__], "machine", Machine())
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "array_api_compat.cupy", namespace)
    monkeypatch.setattr("array_api_compat.cupy", namespace, raising=False)
    return machine
