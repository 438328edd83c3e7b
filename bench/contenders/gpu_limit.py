"""A card's limits: a large float32 matrix product, or with `memory` a large copy."""

import cupy
import numpy as np

from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job, repeated_calls
from mlpcore.bench.problem import Problem

SIDE = 8192  # 256 MiB a matrix: far beyond the card's caches.


def prepare(problem: Problem, hardware: Hardware, memory: bool = False) -> Job:
    device = cupy.cuda.Device(hardware.card)
    device.use()
    # Random values, since zeros draw less power and run at a higher clock.
    block = np.random.default_rng(0).standard_normal((SIDE // 8, SIDE // 8), dtype=np.float32)
    matrix = cupy.tile(cupy.asarray(block), (8, 8))
    result = cupy.empty_like(matrix)

    def work(source: cupy.ndarray) -> None:
        if memory:
            cupy.copyto(result, source)
        else:
            cupy.matmul(source, source, out=result)

    run = repeated_calls(work, matrix, lambda _: device.synchronize())
    return Job(run, units=2 * matrix.nbytes if memory else 2 * SIDE**3)
