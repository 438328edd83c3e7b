"""Two functions that the Array API lacks, for any namespace."""

from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.backends.graph import expansions
from mlpcore.backends.graph.recorded import Recorded, apply


def erf(xp: Namespace, z: Array) -> Array:
    """The error function."""
    return xp.erf(z) if isinstance(z, Recorded) else expansions.erf(xp, z)


def stop_gradient(x: Array) -> Array:
    """`x`, as a constant to every derivative."""
    return apply("stop_gradient", x) if isinstance(x, Recorded) else x
