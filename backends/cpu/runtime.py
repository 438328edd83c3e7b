"""The process's one thread pool and entry function, loaded on first use."""

import ctypes
import functools
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

from mlpcore.backends import cache
from mlpcore.backends.cpu import entry, host, jit, threads
from mlpcore.backends.cpu.ir import Module
from mlpcore.backends.locks import ForkSafeLock, fork_waits

_PYTHON_SYMBOLS = (
    *("PyThread_start_new_thread", "PyThread_allocate_lock", "PyThread_free_lock"),
    *("PyThread_acquire_lock", "PyThread_release_lock", "PyMem_RawMalloc", "PyMem_RawFree"),
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_NoMemory", "Py_IncRef", "Py_DecRef"),
)
_METH_O = 8
_Pointer = ctypes.c_void_p
_word_at = ctypes.c_int64.from_address


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", _Pointer),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Binding(np.ndarray[Any, Any]):
    """The entry's table of addresses, which keeps their owners alive."""

    owners: object


@functools.cache
def _python_function(name: str, returns: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *arguments)((name, ctypes.pythonapi))


def address(array: NDArray[Any]) -> int:
    """Read as the entry function reads it: `array.ctypes` takes several times as long."""
    return _word_at(id(array) + entry.FIELDS_OFFSET).value


class Runtime:
    def __init__(self) -> None:
        for name in _PYTHON_SYMBOLS:
            with fork_waits:
                llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), _Pointer).value)
        target = replace(host.target(), cpu="", features="")
        module = Module()

        def build() -> bytes:
            threads.define_pool(module, target)
            entry.define_entry(module)
            return jit.assemble(str(module), target)

        code = cache.cached(f"runtime {target.triple} {object.__basicsize__}", build)
        self._library = jit.Library(code, target, ["execute", "entry"])
        execute, entry_address = self._library.addresses
        signature = ctypes.c_int64, *[_Pointer] * 4, *[ctypes.c_int64] * 2
        self.execute: Callable[..., int] = ctypes.CFUNCTYPE(*signature)(execute)
        self._method = _MethodDef(b"forward", entry_address, _METH_O, None)

        words = np.zeros((threads.MOST_THREADS + 1) * threads.SLOT_WORDS, np.int64)
        self._slots = words[-address(words) % (8 * threads.SLOT_WORDS) // 8 :]
        self.pool = address(self._slots)
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)
        # Workers outlive the interpreter's shutdown, so their code and memory must too.
        _python_function("Py_IncRef", None, ctypes.py_object)(self)

    def _start_afresh(self) -> None:
        self._slots[:] = 0
        self.set_threads(host.thread_count())

    def set_threads(self, count: int) -> None:
        self._slots[threads.SLOT.index("threads")] = min(count, threads.MOST_THREADS)

    def thread_count(self) -> int:
        return int(self._slots[threads.SLOT.index("threads")])

    def builtin(self, dtype: str, fields: dict[str, int], owners: object) -> Callable[[Any], Any]:
        """The entry function, bound to one plan."""
        pointer_in = _python_function("PyCapsule_GetPointer", _Pointer, ctypes.py_object, _Pointer)
        numpy_api = pointer_in(np._core.multiarray._ARRAY_API, None)  # type: ignore[attr-defined]
        fields = fields | {
            "array_type": id(np.ndarray),
            "descr": id(np.dtype(dtype)),
            "none": id(None),
            "new_array": _word_at(numpy_api + 8 * entry.NEW_FROM_DESCR).value,
            "pool": self.pool,
        }
        binding = np.array([fields[name] for name in entry.BINDING], np.int64).view(_Binding)
        binding.owners = owners
        new = _python_function(
            "PyCFunction_NewEx", ctypes.py_object, _Pointer, ctypes.py_object, _Pointer
        )
        function: Callable[[Any], Any] = new(ctypes.addressof(self._method), binding, None)
        return function


_runtime: Runtime | None = None
_starting = ForkSafeLock()


def runtime() -> Runtime:
    global _runtime
    with _starting:
        _runtime = _runtime or Runtime()
        return _runtime
