"""Arrays are checked before generated code sees their addresses."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from running import ROWS

from mlpcore.backends import cache
from mlpcore.backends.cpu.program import Program
from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph.nodes import Graph
from mlpcore.backends.graph.recorded import placeholder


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


def test_known_code_does_not_wait_for_another_threads_compilation(monkeypatch):
    known, new = (Graph(y=(placeholder("x", (ROWS, 4), "float32") + n).node) for n in (1, 0.4321))
    library, inside, go_on = Program(known).library, threading.Event(), threading.Event()

    def slowly(key, build):
        inside.set()
        assert go_on.wait(60)
        return build()

    monkeypatch.setattr(cache, "cached", slowly)
    with ThreadPoolExecutor(2) as pool:
        both = [pool.submit(Program, new)]
        assert inside.wait(60)
        both.append(pool.submit(Program, new))
        assert Program(known).library is library
        go_on.set()
    assert both[0].result().library is both[1].result().library


def test_a_frames_memory_is_passed_on_only_when_it_has_ended():
    x = placeholder("x", (ROWS, 4), "float32")
    program = Program(Graph(y=(x - xp.sum(x, axis=0, keepdims=True)).node))
    unnamed = [slot for slot, buffer in enumerate(program.interface.buffers) if not buffer.name]

    def bound():
        return program.bind({"x": np.ones((3, 4), np.float32)}, {ROWS: 3})

    first, second = bound(), bound()
    addresses = set(first.words[unnamed])
    assert addresses.isdisjoint(second.words[unnamed])
    del first
    assert len(program.spare) == 1
    assert set(bound().words[unnamed]) == addresses
