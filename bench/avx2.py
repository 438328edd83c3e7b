"""Holding the contenders to AVX2 on a processor that has AVX-512, as far as they have switches."""

from collections.abc import Collection

SWITCHES = {
    "MLPCORE_VECTOR_BITS": "256",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    # NumPy 2.4's names for the groups of features, then the earlier ones.
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR AVX512F AVX512CD AVX512_SKX "
    "AVX512_CLX AVX512_CNL",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
_NOT_HELD = {
    "jax": "jax (its matrix products)",
    "onnxruntime": "onnxruntime",
    "onnxruntime-1": "onnxruntime-1",
}


def note(contenders: Collection[str]) -> str:
    held = ", ".join(name for name in contenders if name not in _NOT_HELD)
    free = ", ".join(_NOT_HELD[name] for name in contenders if name in _NOT_HELD)
    return f"Held to AVX2: {held}" + (f". Still at AVX-512, with no switch: {free}" if free else "")
