"""Random expressions of small whole numbers, so that every result is exact."""

import random

import numpy as np

DTYPES = ("float32", "float64", "int32", "int64")


def expression(seed, xp, *inputs):
    choose = random.Random(seed)
    values = list(inputs)

    def fit(value, width):
        if value.shape[1] in (1, width):
            return value
        return xp.take(value, np.arange(width) % value.shape[1], axis=1)

    def other(a):
        b = fit(choose.choice(values), a.shape[1])
        if b.shape[0] not in (a.shape[0], 1):
            b = xp.max(b, axis=0, keepdims=True)
        return xp.astype(b, a.dtype)

    def product(a):
        table = inputs[-1][np.arange(choose.randint(1, 40)) % inputs[-1].shape[0], :]
        dtype = choose.choice([xp.float32, xp.float64])
        table = xp.astype(table[:, np.arange(a.shape[1]) % table.shape[1]], dtype)
        a = xp.astype(a, dtype)
        return a @ table.T if choose.random() < 0.6 else (a @ table.T) @ table

    def ids(a, length):
        return xp.astype(xp.abs(a[:, :1]), xp.int64) % length

    def axis():
        return choose.randint(0, 1)

    steps = [
        lambda a: a + other(a),
        lambda a: a * other(a) - other(a),
        lambda a: xp.maximum(-a, other(a)),
        lambda a: xp.where((a > other(a)) ^ (other(a) == 1), a, other(a)),
        lambda a: xp.astype(a, getattr(xp, choose.choice(DTYPES))),
        lambda a: xp.astype((a < 1)[:, ::-1], a.dtype),
        lambda a: xp.astype(xp.any(a > 2, axis=axis(), keepdims=True), a.dtype),
        lambda a: a[:, choose.randrange(a.shape[1]) :: choose.choice([1, 1, 2, 3, -1])],
        lambda a: xp.concat([a, xp.broadcast_to(other(a) + a, a.shape), a[:, :1]], axis=1),
        lambda a: choose.choice([xp.sum, xp.max, xp.min])(a, axis=axis(), keepdims=True),
        lambda a: a - xp.sum(a, axis=axis(), keepdims=True, dtype=a.dtype),
        lambda a: choose.choice([xp.argmax, xp.argmin])(a, axis=axis(), keepdims=True),
        lambda a: xp.take(inputs[-1], ids(a, inputs[-1].shape[0])[:, 0], axis=0),
        lambda a: xp.take_along_axis(a, ids(a, a.shape[1]), axis=1),
        lambda a: xp.ones_like(a) + xp.arange(a.shape[0], dtype=a.dtype)[:, None],
        lambda a: xp.full_like(a, 2),
        product,
        product,
    ]
    for _ in range(choose.randint(3, 12)):
        value = choose.choice(steps)(choose.choice(values[-3:] + values))
        values.append(xp.clip(value, -9, 9) if choose.random() < 0.7 else value % 7)
    return values[-2:] + choose.sample(values, 2)


def operands(seed, row_counts):
    """Two batches, and a vector and a table of weights."""
    rng = np.random.default_rng(seed)

    def draw(rows):
        width = rng.choice([1, 2, 3, 5, 16, 17, 64, 70, 131])
        return rng.integers(-4, 5, (rows, width)).astype(rng.choice(DTYPES))

    rows = rng.choice(row_counts)
    return [draw(rows), draw(rows)], [draw(1), draw(rng.choice([2, 7, 33, 250]))]
