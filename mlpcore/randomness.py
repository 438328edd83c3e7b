"""Every random choice follows from one seed, and from what the choice is for."""

import hashlib
import os
from typing import Literal

import numpy as np

from mlpcore.backends.dispatch import Array
from mlpcore.formulas.connections import scramble
from mlpcore.names import whole_number

Purpose = Literal["weights", "validation", "probe", "bootstrap"]
_STREAMS = {"weights": 0, "validation": 2, "probe": 3, "bootstrap": 4}


def settle_seed(seed: int | None) -> int:
    if seed is None:
        return int.from_bytes(os.urandom(8), "little") >> 1
    return whole_number("seed", seed, 0, 2**64 - 1)


def generator(seed: int, purpose: Purpose, *position: int) -> "np.random.Generator":
    key = (_STREAMS[purpose], *position)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def step_key(seed: int, step: Array | int) -> Array:
    """A uint32 for each step of training, which `subkey` makes random."""
    return (step * 0x9E3779B1 + (seed * 0x9E3779B97F4A7C15 >> 32) % 2**32) % 2**32


def order_keys(seed: int, epoch: int, stream: int, passes: int) -> Array:
    """A uint32 for each pass of an epoch. Each rank and each axis of rows is another `stream`."""
    digest = hashlib.shake_128(f"order {seed} {epoch} {stream}".encode()).digest(4 * passes)
    return np.frombuffer(digest, "<u4")


def subkey(key: Array, index: int) -> Array:
    return scramble(scramble(key) + index)
