"""The emulator catches what it claims to, and the stand-in keeps to CuPy's real signatures."""

import inspect
import re
from types import SimpleNamespace

import numpy as np
import pytest
from gpu_support import stand_in

from mlpcore.backends.cuda.toolchain import Request


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("tl.store(p + 0 * block, 1.0)", "written twice"),
        ("tl.store(p + block, tl.load(p + 1 - block))", "reads what another writes"),
        ("tl.store(p + 2 * block, 1.0)", "out of bounds"),
        ("tl.store(p + block, tl.load(p + block - 1))", "out of bounds"),
    ],
)
def test_the_emulator_catches_races_and_stray_addresses(body, message):
    from gpu_support import emulator

    text = f"def kernel(p):\n    block = tl.program_id(0)\n    {body}\n"
    array = np.zeros(2, np.float32)
    start, request = array.ctypes.data, Request(text, (("float32", False),), 4, 1, 255, 90)
    with pytest.raises(Exception, match=message):
        emulator.run(request, (2,), [start], [], [(start, start + array.nbytes)])


def members(ours, real, path):
    """Each public member of the stand-in, beside CuPy's of that name."""
    for name, member in vars(ours).items():
        if name.startswith("_") and name not in ("__dlpack__", "__dlpack_device__"):
            continue
        assert hasattr(real, name), f"CuPy has no {path}.{name}"
        yield f"{path}.{name}", member, getattr(real, name)
        if isinstance(member, type | SimpleNamespace):
            yield from members(member, getattr(real, name), f"{path}.{name}")


def parameters(function):
    """Compiled functions give their signature only as the first line of their docstring."""
    try:
        return [name for name in inspect.signature(function).parameters if name != "self"]
    except ValueError:
        listed = function.__doc__.partition("(")[2].partition(")")[0]
        names = [re.search(r"(\w+)(=.*)?$", part) for part in listed.split(",")]
        return [name[1] for name in names if name and name[1] != "self"]


def test_the_stand_in_keeps_to_cupys_names_and_signatures():
    cupy = pytest.importorskip("cupy")
    compared = 0
    for path, ours, real in members(stand_in.cupy, cupy, "cupy"):
        if isinstance(ours, int):
            assert ours == real, path
        elif inspect.isfunction(ours):
            taken = parameters(ours)
            assert taken == parameters(real)[: len(taken)], path
            compared += 1
    assert compared > 20
    assert parameters(stand_in.Stream) == parameters(cupy.cuda.Stream)[:2]
    assert issubclass(cupy.cuda.memory.OutOfMemoryError, MemoryError)
    assert hasattr(cupy.cuda.Function, "ptr") and hasattr(cupy.cuda.MemoryPointer, "device_id")
