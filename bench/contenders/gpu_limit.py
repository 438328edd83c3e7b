"""A card's limits: a large matrix product, in float32 or on the tensor cores, and a large copy."""

import os

import cupy
import numpy as np

from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job, repeated_calls
from mlpcore.bench.problem import Problem

SIDE = 8192  # 256 MiB a matrix: far beyond the card's caches.


def prepare(
    problem: Problem, hardware: Hardware, memory: bool = False, tensor_cores: bool = False
) -> Job:
    operations, dtype = 2 * SIDE**3, "float32"
    if tensor_cores and hardware.precision == "bf16":
        dtype = "float16"  # NumPy has no bfloat16, and tensor cores take the two at one rate.
    elif tensor_cores:
        os.environ["CUPY_TF32"] = "1"  # CuPy reads it at its first product.
        operations //= 3 if hardware.precision == "full" else 1  # Full accuracy takes three.
    device = cupy.cuda.Device(hardware.card)
    device.use()
    # Random values, since zeros draw less power and run at a higher clock.
    block = np.random.default_rng(0).standard_normal((SIDE // 8, SIDE // 8), dtype=np.float32)
    matrix = cupy.tile(cupy.asarray(block, dtype), (8, 8))
    result = cupy.empty_like(matrix)

    def work(source: cupy.ndarray) -> None:
        if memory:
            cupy.copyto(result, source)
        else:
            cupy.matmul(source, source, out=result)

    run = repeated_calls(work, matrix, lambda _: device.synchronize())
    return Job(run, units=2 * matrix.nbytes if memory else operations)
