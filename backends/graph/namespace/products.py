"""Products of vectors and matrices."""

from typing import Any

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.namespace.elementwise import multiply
from mlpcore.backends.graph.namespace.reductions import sum
from mlpcore.backends.graph.recorded import Recorded, RecordingError, common_dtype, lift, with_shape

__all__ = ["matmul", "vecdot"]


def matmul(a: Any, b: Any) -> Recorded:
    dtype = common_dtype(a, b)
    a, b = lift(a, dtype), lift(b, dtype)
    if dtype not in prim.FLOATS or 0 in (a.ndim, b.ndim):
        raise RecordingError("xp.matmul needs vectors or matrices of floats")
    left = a if a.ndim == 2 else a[None, :]
    product = prim.matmul("nn", left.node, (b if b.ndim == 2 else b[:, None]).node)
    return with_shape(product, a.shape[:-1] + b.shape[1:])


def vecdot(a: Any, b: Any, axis: int = -1) -> Recorded:
    return sum(multiply(a, b), axis)
