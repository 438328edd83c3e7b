"""A float32 as a sum of pieces that tensor cores can multiply without losing any bit."""

from typing import NamedTuple

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Node, node

BFLOAT16, TF32 = "bfloat16", "tf32"
# The largest numbers whose leading piece is finite: one is cut off, and the other rounded.
_LARGEST = {BFLOAT16: (2 - 2.0**-23) * 2.0**127, TF32: (2 - 2.0**-10) * 2.0**127}


class Split(NamedTuple):
    format: str
    pieces: int

    @property
    def products(self) -> list[tuple[int, int]]:
        """The pairs of pieces that matter, the smallest first."""
        return [(i, rank - i) for rank in reversed(range(self.pieces)) for i in range(rank + 1)]

    def of(self, x: Node, keeps_infinity: bool = True) -> list[Node]:
        """The largest first. If only the last can be infinite, ∞ · w is ∞, not ∞ − ∞."""
        finite = x
        if keeps_infinity:
            for op, sign in (("minimum", 1), ("maximum", -1)):
                bound = prim.constant(sign * _LARGEST[self.format], x.dtype)
                finite = prim.elementwise(op, finite, bound)
        pieces = []
        for _ in range(self.pieces - 1):
            # Integer arithmetic finds these bits sooner than a conversion and back would.
            pieces.append(taken := node("astype", (finite,), x.shape, x.dtype, self.format))
            x, finite = (prim.elementwise("subtract", rest, taken) for rest in (x, finite))
        # Tensor cores read the leading bits of a float32 as tf32.
        return [p if self.format == TF32 else prim.astype(p, BFLOAT16) for p in (*pieces, x)]


ROUNDED = Split(BFLOAT16, 1)
AS_TF32 = {"full": Split(TF32, 2), "tf32": Split(TF32, 1), "bf16": ROUNDED}
"""The cheapest split for each precision."""
AS_BFLOAT16 = {"full": Split(BFLOAT16, 3), "tf32": Split(BFLOAT16, 2), "bf16": ROUNDED}
"""For large tiles whose right operand lies across the sum: sm_90 can transpose only these."""


def split_into(pieces: tuple[Node, ...]) -> Split:
    return Split(BFLOAT16 if pieces[0].dtype == BFLOAT16 else TF32, len(pieces))
