"""The processor's multiply-add limit: a loop that touches no memory, on every thread."""

import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np

from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job
from mlpcore.bench.problem import Array, Problem

ITERATIONS_PER_CALL = 100_000


class MultiplyAddLoop:
    """Repeats `value = value * scale + shift` on every lane of `chains` vector registers."""

    def __init__(self, vector_bits: int) -> None:
        # Enough independent chains to hide the latency of every unit, and none spilled:
        # x86 has 16 vector registers before AVX-512, and the others have 32.
        few_registers = vector_bits < 512 and platform.machine().lower() in ("x86_64", "amd64")
        self.shape = (12 if few_registers else 24, vector_bits // 32)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=3
        )
        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(_source(*self.shape)), machine
        )
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(
            None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_float, ctypes.c_float
        )
        self._function = signature(self._engine.get_function_address("repeat"))

    def __call__(self, iterations: int, scale: float = -0.9999, shift: float = 0.37) -> Array:
        values = np.ones(self.shape, np.float32)
        self._function(values.ctypes.data, iterations, scale, shift)  # Releases the GIL.
        return values


def prepare(problem: Problem, hardware: Hardware) -> Job:
    loop = MultiplyAddLoop(hardware.vector_bits)
    pool = ThreadPoolExecutor(hardware.threads)

    def run(count: int) -> None:
        list(pool.map(loop, [count * ITERATIONS_PER_CALL] * hardware.threads))

    chains, lanes = loop.shape
    return Job(run, units=2 * chains * lanes * ITERATIONS_PER_CALL * hardware.threads)


def _source(chains: int, lanes: int) -> str:
    vector = f"<{lanes} x float>"
    multiply_add = f"{vector} @llvm.fmuladd.v{lanes}f32"

    def each(line: str) -> str:
        return "\n".join(line.replace("#", str(chain)) for chain in range(chains))

    def broadcast(name: str) -> str:
        return f"""
        %{name}.0 = insertelement {vector} poison, float %{name}.1, i32 0
        %{name} = shufflevector {vector} %{name}.0, {vector} poison, <{lanes} x i32> zeroinitializer
        """

    return f"""
    declare {multiply_add}({vector}, {vector}, {vector})

    define void @repeat(ptr %values, i64 %iterations, float %scale.1, float %shift.1) {{
    entry:
        {broadcast("scale")}
        {broadcast("shift")}
        {each(f"%at# = getelementptr {vector}, ptr %values, i64 #")}
        {each(f"%first# = load {vector}, ptr %at#, align 4")}
        br label %loop
    loop:
        %left = phi i64 [%iterations, %entry], [%fewer, %loop]
        {each(f"%old# = phi {vector} [%first#, %entry], [%new#, %loop]")}
        {each(f"%new# = call {multiply_add}({vector} %old#, {vector} %scale, {vector} %shift)")}
        %fewer = sub i64 %left, 1
        %again = icmp sgt i64 %fewer, 0
        br i1 %again, label %loop, label %exit
    exit:
        {each(f"store {vector} %new#, ptr %at#, align 4")}
        ret void
    }}
    """
