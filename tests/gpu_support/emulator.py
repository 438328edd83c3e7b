"""Runs a generated kernel in Triton's interpreter, watching every address that it touches.

The interpreter takes blocks one after another, so it would hide a race. Here a launch fails if a
block reaches outside its arrays, or touches an element that another block writes.
"""

import functools
import math
import warnings
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from mlpcore.backends.cuda import toolchain
from mlpcore.backends.graph.primitives import TRANSCENDENTAL

_BUILDER = interpreter.interpreter_builder


class _Executor(interpreter.GridExecutor):
    """The arguments are host addresses already."""

    def _init_args_hst(self, arguments, keywords):
        return arguments, keywords

    def _restore_args_dev(self, *arguments):
        pass


def _elementwise(function):
    def call(*tensors):
        shaped = tensors[0] if len(tensors) == 1 else tl.broadcast(*tensors)[0]
        data = function(*(t.handle.data for t in tensors)).astype(shaped.handle.data.dtype)
        return tl.tensor(interpreter.TensorHandle(data, shaped.handle.dtype), shaped.type)

    return call


# The interpreter has no libdevice.
_LIBRARY = {name: getattr(np, name) for name in (TRANSCENDENTAL - {"erf"}) | {"rint", "copysign"}}
_LIBRARY["erf"] = np.vectorize(math.erf, otypes=[float])
_LIBDEVICE = SimpleNamespace(**{name: _elementwise(f) for name, f in _LIBRARY.items()})


_ESTIMATED = {"div": np.divide, "rcp": np.reciprocal, "sqrt": np.sqrt, "ex2": np.exp2}
_ESTIMATED["rsqrt"] = lambda x: 1 / np.sqrt(x)


def _estimate(text, constraints, tensors, *_):
    """PTX's approximate instructions: most results are a unit off in the last place."""
    name, *modifiers = text.split()[0].split(".")
    tiny = np.finfo("float32").tiny

    def flushed(x):
        return np.where(abs(x) < tiny, 0 * x, x) if "ftz" in modifiers else x

    def estimated(*args):
        exact = flushed(_ESTIMATED[name](*map(flushed, args)))
        off = (exact.view(np.int32) + exact.view(np.int32) % 3 - 1).view(np.float32)
        return np.where(np.isfinite(off * exact) & (abs(exact) > tiny), off, exact)

    return _elementwise(estimated)(*tensors)


def _range(*bounds):
    """Triton 3.6 cannot turn its own scalars into indices under NumPy 2.4."""
    return range(*(b.handle.data.item() if isinstance(b, tl.tensor) else b for b in bounds))


def _dot(a, b, total, precision, _):
    """The interpreter's own ignores tf32, and takes the bits of a bfloat16 for a number."""

    def seen(x):
        if x.dtype.is_bf16():
            return (x.data.astype(np.uint32) << 16).view(np.float32)
        if precision.name == "TF32":
            return (x.data.view(np.uint32) & 0xFFFFE000).view(np.float32)
        return x.data

    return interpreter.TensorHandle(seen(a) @ seen(b) + total.data, total.dtype.scalar)


def _to_bfloat16(x):
    """To the nearest, as a card does. The interpreter's own truncates."""
    bits = x.data.view(np.uint32).astype(np.uint64)
    nearest = np.where(np.isnan(x.data), 0x7FFF, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    return interpreter.TensorHandle(nearest.astype(np.uint16), tl.bfloat16)


def _cast(x, to, original=_BUILDER.cast_impl):
    if x.dtype.is_bf16():
        return interpreter.TensorHandle((x.data.astype(np.uint32) << 16).view("f"), tl.float32)
    return _to_bfloat16(x) if to.scalar.is_bf16() else original(x, to)


def _fma(a, b, c):
    """Triton's rounds once in float64 too, but takes a long time over it."""
    result = a.data.astype(np.float64) * b.data + c.data
    return interpreter.TensorHandle(result.astype(c.data.dtype), c.dtype.scalar)


class _Watch:
    def __init__(self, extents):
        self.starts, self.ends = np.array(sorted(set(extents)), np.uint64).T
        self.touched = {"load": [], "store": []}

    def watching(self, kind):
        original = getattr(_BUILDER, f"create_masked_{kind}")

        def access(pointers, *rest):
            mask = rest[kind == "store"].data
            addresses = np.broadcast_to(pointers.data, mask.shape)[mask]
            owner = np.searchsorted(self.starts, addresses, "right") - 1
            assert (owner >= 0).all() and (addresses < self.ends[owner]).all(), "out of bounds"
            self.touched[kind].append((addresses, np.full(len(addresses), hash(_BUILDER.grid_idx))))
            return original(pointers, *rest)

        return access

    def check(self):
        written, writers = map(np.concatenate, zip(*self.touched["store"], strict=True))
        order = np.argsort(written)
        written, writers = written[order], writers[order]
        assert (written[1:] != written[:-1]).all(), "an element is written twice"
        for addresses, readers in self.touched["load"] if len(written) else ():
            at = np.searchsorted(written, addresses).clip(max=len(written) - 1)
            clash = (written[at] == addresses) & (writers[at] != readers)
            assert not clash.any(), "a block reads what another writes"


@functools.lru_cache(maxsize=256)
def _function(text):
    names = {"tl": tl, "core": tl.core, "libdevice": _LIBDEVICE, "range": _range}
    names["gdc_wait"] = lambda: None
    return interpreter.InterpretedFunction(toolchain.function(text, names))


def run(request, grid, addresses, counts, extents):
    """`extents` has the first and the last address, plus one, of each array that may be used."""
    pointers = [
        SimpleNamespace(data_ptr=lambda a=address: a, dtype="uint8" if dtype == "bool" else dtype)
        for address, (dtype, _) in zip(addresses, request.matrices, strict=True)
    ]
    function, watch = _function(request.text), _Watch(extents)
    replaced = {f"create_masked_{kind}": watch.watching(kind) for kind in ("load", "store")}
    replaced |= {"create_dot": _dot, "create_fma": _fma, "cast_impl": _cast}
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(_BUILDER, **replaced))
        # TRITON_INTERPRET would do this, but then the process could not compile as well.
        stack.enter_context(patch.multiple(tl, sum=tl.sum.fn, max=tl.max.fn))
        stack.enter_context(patch.object(tl, "inline_asm_elementwise", _estimate))
        stack.enter_context(np.errstate(all="ignore"))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "All-NaN")
        _Executor(function.rewrite(), function.arg_names, grid)(*pointers, *counts)
    watch.check()
