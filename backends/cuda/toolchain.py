"""From a kernel's text to a cubin. All that relies on Triton's internals is here.

Compiling needs no driver, C compiler or PyTorch. Triton's own launcher would, so it is not used.
"""

import functools
import hashlib
import json
import linecache
import re
import subprocess
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from mlpcore.backends import cache
from mlpcore.backends.cuda import assembly
from mlpcore.backends.cuda.plan import ALIGNMENT, MOST_REGISTERS, Binary
from mlpcore.backends.cuda.source import NAME
from mlpcore.backends.locks import ForkSafeLock

OLDEST_CAPABILITY = 80
_POINTERS = {
    "bool": "*u8",
    "uint32": "*u32",
    "int32": "*i32",
    "int64": "*i64",
    "bfloat16": "*bf16",
    "float32": "*fp32",
    "float64": "*fp64",
}
# Only the graph's own multiply-adds are fused, so a value that two kernels compute is the same in
# both. Subnormal numbers are kept, and integers wrap.
_OPTIONS = {"enable_fp_fusion": False, "enable_reflect_ftz": False, "sanitize_overflow": False}
_parsing = ForkSafeLock()


class Request(NamedTuple):
    """All that a cubin depends on."""

    text: str
    matrices: tuple[tuple[str, bool], ...]
    """For each of the first parameters, its dtype and whether it is aligned. The rest are int32."""
    warps: int
    stages: int
    registers: int
    capability: int


def is_installed() -> bool:
    return find_spec("triton") is not None


def function(text: str, names: dict[str, Any]) -> Callable[..., None]:
    """The Python function, made so that Triton can find its source."""
    file = f"<mlpcore kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    scope = {"__name__": __name__, **names}
    exec(compile(text, file, "exec"), scope)
    made: Callable[..., None] = scope[NAME]
    return made


@functools.lru_cache(maxsize=1024)
def binary(request: Request) -> Binary:
    """Those that prove too large are cached too, so choosing tiles again compiles nothing."""

    def build() -> bytes:
        cubin, *needs = _compiled(request)
        return json.dumps(needs).encode() + b"\n" + cubin

    needs, _, cubin = cache.cached(repr((request, _version())), build).partition(b"\n")
    threads, shared, columns, registers, spilled, parameters = json.loads(needs)
    return Binary(cubin, threads, shared, columns, registers, spilled, tuple(parameters))


@functools.cache
def _version() -> tuple[str, bytes]:
    import triton

    source = b"".join(Path(file).read_bytes() for file in (__file__, assembly.__file__))
    return triton.__version__, hashlib.sha256(source).digest()


def _compiled(request: Request) -> Binary:
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend
    from triton.language.extra import cuda, libdevice

    names = {"tl": tl, "libdevice": libdevice, "gdc_wait": cuda.gdc_wait}
    kernel = triton.JITFunction(function(request.text, names))
    signature, hints = dict.fromkeys(kernel.arg_names, "i32"), {}
    for position, (dtype, aligned) in enumerate(request.matrices):
        signature[kernel.arg_names[position]] = _POINTERS[dtype]
        if aligned:
            hints[position,] = [["tt.divisibility", ALIGNMENT]]
    target = GPUTarget("cuda", request.capability, 32)
    options = _OPTIONS | {"num_warps": request.warps, "num_stages": request.stages}
    if request.registers < MOST_REGISTERS:
        options["maxnreg"] = request.registers
    source = ASTSource(kernel, signature, attrs=hints)
    source.hash, source.make_ir = _one_at_a_time(source.hash), _one_at_a_time(source.make_ir)
    result = triton.compile(source, target, options)
    needs, ptx, cubin = result.metadata, result.asm["ptx"], result.asm["cubin"]
    if (mended := assembly.mended(ptx)) != ptx:
        backend = make_backend(target)
        cubin = backend.make_cubin(mended, {}, backend.parse_options(options), request.capability)
    if needs.global_scratch_size or needs.profile_scratch_size:
        raise RuntimeError("Triton asks for scratch memory: turn its instrumentation off")
    threads = 32 * needs.num_warps
    return Binary(cubin, threads, needs.shared, needs.tmem_size or 0, *_read_from(cubin))


def _one_at_a_time(parse: Callable[..., Any]) -> Callable[..., Any]:
    """In Python 3.11, `ast.parse` may raise a SystemError if another thread is in it too."""

    def locked(*arguments: Any) -> Any:
        with _parsing:
            return parse(*arguments)

    return locked


def _read_from(cubin: bytes) -> tuple[int, int, tuple[int, ...]]:
    """The registers and the stack of a thread, and the size of each parameter."""
    from triton import knobs

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(cubin)
        command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", "--dump-elf", path]
        dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    ((registers, stack),) = re.findall(rf"Function {NAME}:\s+REG:(\d+) STACK:(\d+)", dump)
    found = re.findall(r"Ordinal\s*: (\w+)\s+Offset\s*: \w+\s+Size\s*: (\w+)", dump)
    sizes = {int(ordinal, 16): int(size, 16) for ordinal, size in found}
    return int(registers), int(stack), tuple(size for _, size in sorted(sizes.items()))
