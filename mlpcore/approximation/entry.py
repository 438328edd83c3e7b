"""`approximate`: its arguments, checked."""

import math
from collections.abc import Callable
from typing import Any

from mlpcore.approximation.box import Box, Floats
from mlpcore.approximation.hidden import Hidden
from mlpcore.approximation.result import Approximation
from mlpcore.approximation.rounds import Budget, Rounds
from mlpcore.approximation.target import Target
from mlpcore.formulas import activations
from mlpcore.names import choose, dtype_name, positive_number, whole_number
from mlpcore.randomness import settle_seed

# Units are added one by one, so each must stand alone; and it must bend.
_ACTIVATIONS = {name: f for name, f in activations.ELEMENTWISE.items() if name != "identity"}


def approximate(
    f: Callable[[Floats], Any],
    bounds: Any,
    tol: Any,
    *,
    depth: int = 1,
    activation: str = "tanh",
    dtype: Any = "float64",
    seconds: float | None = 60,
    max_width: int = 1000,
    checks: int = 1 << 20,
    seed: int | None = 0,
) -> Approximation:
    """A network with `depth` hidden layers that was measured to be within `tol` of `f`.

    `f` takes a float64 array with a row for each point. `bounds` has a pair (low, high) for each
    input. `tol` is an absolute error: one number, or one for each output. The result is measured
    on `checks` fresh points, and by climbing from the worst of them.

    Raises `ApproximationError` if `f` cannot be followed, or `seconds` or `max_width` run out.
    """
    from threadpoolctl import threadpool_limits

    seconds = math.inf if seconds is None else positive_number("seconds", seconds)
    budget = Budget(seconds, whole_number("max_width", max_width))
    box, dtype, seed = Box.of(bounds), dtype_name(dtype), settle_seed(seed)
    depth, checks = whole_number("depth", depth, 1, 16), whole_number("checks", checks, 1000)
    choose("activation", activation, _ACTIVATIONS)
    # Threads would change the order of sums, and so the network that a seed gives. On a busy
    # machine they also make these many small factorizations several times slower.
    with threadpool_limits(1, user_api="blas"):
        rounds = Rounds(Target(f, box, tol), dtype, checks, budget, seed)
        return rounds.run(Hidden.empty(activation, box.dimensions, depth))
