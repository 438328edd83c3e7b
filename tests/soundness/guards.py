"""Runs compiled code with each of its buffers against a page that kills whoever touches it.

`install` changes the process for good, so it is for a process that exists to make one check.
"""

import ctypes
import functools
import mmap

import numpy as np

from mlpcore.backends import cache
from mlpcore.backends.cpu import codegen, few_rows, memory, products, program, threads
from mlpcore.backends.cpu.layout import Layout, itemsize, padded_stride
from mlpcore.backends.cpu.runtime import address, runtime
from mlpcore.backends.cpu.tile import Tile
from mlpcore.backends.graph.nodes import Node

MOST_THREADS = 7
_PAGE = mmap.PAGESIZE
# As a float this is NaN, so a value that is read before it is written spoils the result.
_POISON = 0xFF
# Values of a tile that are kept apart get a room each, which ends with a guard.
_ROOM = 2 << 20

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _protect(pages, start, size=_PAGE, access=0):
    assert _mprotect(address(pages) + start, size, access) == 0


def _pages(size):
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)


class Fenced:
    """An array whose last byte, or else its first, lies against a guard."""

    def __init__(self, shape, dtype, strides, at_end):
        size = sum((n - 1) * step for n, step in zip(shape, strides, strict=True)) + itemsize(dtype)
        room = -(-size // _PAGE) * _PAGE
        pages = _pages(room + 2 * _PAGE)
        _protect(pages, 0), _protect(pages, _PAGE + room)
        self.bytes = pages[_PAGE:-_PAGE]
        self.bytes[:] = _POISON
        self.array = np.ndarray(shape, dtype, self.bytes, room - size if at_end else 0, strides)

    @classmethod
    def copy_of(cls, array, at_end, writable):
        fenced = cls(array.shape, array.dtype, array.strides, at_end)
        fenced.array[...] = array
        if not writable:
            _protect(fenced.bytes, 0, len(fenced.bytes), mmap.PROT_READ)
        return fenced

    def take(self):
        """The values, once it is seen that nothing was written between or around the rows."""
        values = self.array.copy()
        self.array.view(f"V{values.itemsize}")[...] = bytes([_POISON]) * values.itemsize
        assert (self.bytes == _POISON).all(), "a write missed its array"
        return values


def install(at_end, apart):
    """Guard the ends of buffers, or their starts.

    A thread's scratch is guarded as a whole. With `apart`, each value in it is guarded instead:
    that moves them, so only without it are they where users have them.
    """
    cache.cached = lambda key, build: build()
    # Every stage is then worth sharing among all the threads.
    codegen._cost = lambda job, target: (threads._WORK_PER_THREAD, 0, 1)
    if apart:
        codegen.Layout, codegen.Tile = _ApartLayout, _apart_tile(at_end)
    memory_of = functools.cache(_rooms if apart else functools.partial(_scratch, at_end=at_end))
    program.Program.bind = lambda *arguments: _GuardedFrame(*arguments, at_end, memory_of)
    program.Program.take_spare = lambda self, lengths: None


def count_all_weights_as_large():
    products._LARGE_WEIGHT_BYTES = few_rows._LEAST_WIDTH = few_rows._LEAST_BYTES = 0
    few_rows.is_worthwhile = lambda graph, target: True


class _ApartLayout(Layout):
    """A value's offset is the start of its room."""

    def _tiling(self, job):
        before = set(self.offsets)
        tiling = super()._tiling(job)
        own = [key for key in self.offsets if key not in before]
        self.offsets |= {key: number * _ROOM for number, key in enumerate(own)}
        tiling.scratch_bytes = len(own) * _ROOM
        return tiling


def _apart_tile(at_end):
    class ApartTile(Tile):
        def operand(self, key):
            """However many rows the tile has, its last one ends at the guard."""
            start, f = super().operand(key), self.f
            if not at_end or key not in self.layout.offsets:
                return start
            if isinstance(key, Node):
                stride, width = (
                    n * itemsize(key.dtype) for n in (self.layout.stride(key), key.width)
                )
            else:
                stride = width = self.lanes * itemsize(key[1].dtype)
            end = _ROOM - _PAGE
            return f.offset(start, "i8", f.add(end - width + stride, f.times(self.rows, -stride)))

    return ApartTile


def _rooms(thread, size):
    pages = _pages(_PAGE + size)
    for start in range(0, len(pages), _ROOM):
        _protect(pages, start)
    return pages[_PAGE:]


def _scratch(thread, size, at_end):
    # The pool rounds the address up to a cache line.
    return Fenced((size or 64,), "uint8", (1,), at_end).array


class _GuardedFrame(program.Frame):
    """Each run is on fenced copies of the arrays, of which inputs cannot even be written."""

    def __init__(self, compiled, arrays, rows, at_end, memory_of):
        self._rows, self._at_end, self._memory_of = rows, at_end, memory_of
        super().__init__(compiled, arrays, rows)

    def run(self, steps=1):
        self._run_on(self.arrays, self._rows, steps)

    def run_setup(self):
        self._lend_scratch()
        super().run_setup()

    def row_function(self, source, result, most_rows):
        """The built-in that users call, which must give the bits of a guarded run."""
        entry = super().row_function(source, result, most_rows)

        def call(x):
            self._lend_scratch()
            if (y := entry(x)) is not None and y.size:
                arrays = self.arrays | {source: x, result: np.empty_like(y)}
                self._run_on(arrays, dict.fromkeys(self._rows, len(x)), 1)
                assert arrays[result].tobytes() == y.tobytes(), "the built-in gives other bits"
            return y

        return call

    def _run_on(self, arrays, rows, steps):
        written = self.program.outputs | self.program.in_place
        used = {name: a[:steps] if a.ndim == 3 else a for name, a in arrays.items()}
        fenced = {n: Fenced.copy_of(a, self._at_end, n in written) for n, a in used.items()}
        allocate, memory.allocate = memory.allocate, self._allocate
        frame = program.Frame(self.program, {n: each.array for n, each in fenced.items()}, rows)
        memory.allocate = allocate
        self._lend_scratch()
        frame.run(steps)
        for name in written:
            used[name][...] = fenced[name].take()

    def _allocate(self, matrices):
        def fenced(rows, width, dtype):
            strides = padded_stride(width, dtype) * itemsize(dtype), itemsize(dtype)
            return Fenced((rows, width), dtype, strides, self._at_end).array

        return [fenced(*matrix) for matrix in matrices]

    def _lend_scratch(self):
        size = self.program.interface.scratch_bytes
        slots = runtime()._slots[: MOST_THREADS * threads.SLOT_WORDS].reshape(MOST_THREADS, -1)
        for thread, slot in enumerate(slots):
            slot[threads.SLOT.index("scratch")] = address(self._memory_of(thread, size))
            slot[threads.SLOT.index("scratch_bytes")] = size + 1
