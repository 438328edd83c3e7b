"""What joins one layer's features to the next: products, look-ups and dropout."""

from mlpcore.backends.dispatch import Array, Namespace


def linear(xp: Namespace, a: Array, weight: Array, bias: Array | None = None) -> Array:
    """Z = A Wᵀ + b, with W of shape (n_out, n_in)."""
    z = a @ weight.T
    return z if bias is None else z + bias


def embedding(xp: Namespace, ids: Array, table: Array) -> Array:
    """Row `id` of the table for each id in a vector."""
    return xp.take(table, xp.astype(ids, xp.int64), axis=0)


def scramble(bits: Array) -> Array:
    """A hash of uint32 values, in which each bit of the input flips about half of the output."""
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = (bits ^ (bits >> 15)) * 0x846CA68B
    return bits ^ (bits >> 16)


def dropout(xp: Namespace, h: Array, p: float, key: Array | int) -> Array:
    """Zero each element of a matrix with chance `p`, and scale the rest by 1 / (1 − p).

    The mask is a hash of the 32-bit key and the element's place, so every device draws the same.
    """
    rows, columns = (xp.arange(n, dtype=xp.uint32, device=h.device) for n in h.shape)
    row_keys = scramble(scramble(rows[:, None]) + key)
    bits = scramble(row_keys + scramble(columns[None, :] + 1))
    return xp.where(bits < int(p * 2**32), 0, h * (1 / (1 - p)))
