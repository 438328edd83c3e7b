"""What this machine's processor offers: vector registers, caches and threads."""

import functools
import math
import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm

from mlpcore.backends.locks import fork_waits


@dataclass(frozen=True)
class Target:
    """Everything about the processor that generated code depends on."""

    triple: str
    cpu: str
    features: str
    vector_bits: int
    registers: int
    l1_bytes: int
    l2_bytes: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_bfloat16(self) -> bool:
        return self.vector_bits == 512 and "+avx512bf16" in self.features


def target() -> Target:
    """The host, with its vectors capped at MLPCORE_VECTOR_BITS."""
    cap = os.environ.get("MLPCORE_VECTOR_BITS") or "512"
    if cap not in ("128", "256", "512"):
        raise ValueError(f"MLPCORE_VECTOR_BITS must be 128, 256 or 512, not {cap!r}")
    return _target(int(cap))


@functools.cache
def _target(cap: int) -> Target:
    with fork_waits:
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        features = llvm.get_host_cpu_features()
    bits, registers = 128, 32
    if triple.startswith("x86_64"):
        bits = min(cap, 512 if features.get("avx512vl") else 256 if features.get("avx2") else 128)
        if bits < 512:
            registers = 16
            features.update({name: False for name in features if name.startswith("avx512")})
    l1, l2 = _cache_bytes(0, 32 << 10), _cache_bytes(2, 512 << 10)
    return Target(triple, cpu, features.flatten(), bits, registers, l1, l2)


def _cache_bytes(index: int, usual: int) -> int:
    with suppress(OSError, ValueError):
        size = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size").read_text()
        return int(size.strip().removesuffix("K")) << 10
    return usual


def model_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def thread_count(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """OMP_NUM_THREADS if it is set, else the cores that affinity and container quota allow."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    return core_count(cgroup)


def core_count(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that affinity and container quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                return min(cores or 1, math.ceil(quota / period))
    return cores or 1
