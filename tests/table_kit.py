"""Tables for the estimators' tests. Few shapes are used, since each one is compiled."""

import numpy as np
import pandas as pd

PLAIN = {"hidden_layer_sizes": (16,), "learning_rate_init": 0.02, "max_iter": 60, "random_state": 0}
RECIPE = {"n_members": 1, "random_state": 0}


def numbers(rows=256, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, 3))


def r2(predicted, truth):
    size = np.abs(truth).max()
    return 1 - np.mean(((predicted - truth) / size) ** 2) / np.var(truth / size)


def shop(rows=512, seed=0):
    """A frame with every kind of column, and a target to which each adds 1."""
    rng = np.random.default_rng(seed)

    def with_gaps(values, dtype):
        return pd.Series(values, dtype=dtype).mask(rng.random(rows) < 0.15)

    frame = pd.DataFrame(
        {
            "price": with_gaps(1e9 + 1e3 * rng.normal(size=rows), "float64"),
            "count": with_gaps(rng.integers(6, size=rows), "Int64"),
            "member": with_gaps(rng.random(rows) < 0.5, "boolean"),
            "town": with_gaps(rng.choice(["007", "Oslo", "Lima"], rows), "string"),
            "till": pd.Categorical(2**60 + rng.integers(60, size=rows)),
            "day": with_gaps(
                np.datetime64("2024-01-01") + rng.integers(28, size=rows), "datetime64[ns]"
            ),
            "wait": pd.to_timedelta(rng.integers(100, size=rows), "s"),
        }
    )
    signs = [
        frame["price"].isna(),
        frame["count"] > 2,
        frame["member"],
        frame["town"] == "007",
        frame["till"].astype("int64") % 2 == 0,
        frame["day"].dt.day_of_week >= 5,
        frame["wait"].dt.seconds > 50,
    ]
    return frame, sum(sign.fillna(False).to_numpy(float) for sign in signs)
