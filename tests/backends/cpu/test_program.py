"""Generated code touches no memory but its own."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from running import ROWS
from textbook import assert_matches, forward, generated

from mlpcore.backends.cpu import memory
from mlpcore.backends.cpu.layout import itemsize, padded_stride
from mlpcore.backends.cpu.program import Program
from mlpcore.backends.graph.nodes import Graph
from mlpcore.backends.graph.recorded import placeholder


def guarded(shape, dtype, at_end, stride=None):
    """A matrix whose last byte, or first, lies against a page that kills whoever touches it."""
    (rows, width), item, page = shape, itemsize(dtype), mmap.PAGESIZE
    size = ((rows - 1) * (stride or width) + width) * item
    inner = -(-size // page) * page
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for start in (0, page + inner):
        guard = ctypes.c_void_p(pages.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(page), 0) == 0
    offset = page + (inner - size if at_end else 0)
    return np.ndarray(shape, dtype, pages, offset, ((stride or width) * item, item))


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("seed", range(10))
def test_buffers_against_guard_pages(seed, vector_bits, monkeypatch):
    layers, net, draw = generated(seed + 500)
    program, state = Program(net._architecture().forward), net.state_dict()
    for at_end in (True, False):

        def allocate(matrices, at_end=at_end):
            return [guarded((r, w), d, at_end, padded_stride(w, d)) for r, w, d in matrices]

        monkeypatch.setattr(memory, "allocate", allocate)
        for rows in (1, 2, 7, 12, 61):
            x = draw(rows)
            given = state | {"x": x, "y": np.zeros((rows, net.n_out), net.dtype)}
            arrays = {}
            for name, value in given.items():
                arrays[name] = guarded(np.atleast_2d(value).shape, value.dtype.name, at_end)
                arrays[name][...] = value
            program.bind(arrays, {ROWS: rows}).run()
            assert_matches(arrays["y"], forward(layers, state, x))


@pytest.mark.parametrize(
    "wrong",
    [
        {"x": np.zeros((3, 4))},
        {"x": np.zeros((2, 4), np.float32)},
        {"x": np.zeros((3, 8), np.float32)[:, ::2]},
        {"x": np.zeros((3, 4), np.dtype("float32").newbyteorder())},
        {"y": np.frombuffer(bytes(48), np.float32).reshape(3, 4)},
    ],
)
def test_an_unfit_array_never_reaches_generated_code(wrong):
    program = Program(Graph(y=(placeholder("x", (ROWS, 4), "float32") + 1).node))
    with pytest.raises(ValueError, match=r"must be float32\[3, 4\]"):
        program.bind({"x": np.zeros((3, 4), np.float32)} | wrong, {ROWS: 3})
