"""Every formula as a plain function of an Array API namespace `xp`, to call on your own arrays."""

from typing import Any

from mlpcore.formulas import activations, initializers, losses
from mlpcore.formulas.connections import dropout, embedding, linear
from mlpcore.formulas.norms import batch_norm, layer_norm, rms_norm
from mlpcore.formulas.special import erf
from mlpcore.names import choose

_NAMED = activations.BY_NAME | initializers.BY_NAME | losses.BY_NAME
globals().update(_NAMED)
__all__ = ["batch_norm", "dropout", "embedding", "erf", "layer_norm", "linear", "rms_norm"]
__all__ += list(_NAMED)


def __getattr__(name: str) -> Any:
    try:
        return choose("formula", name, {key: globals()[key] for key in __all__})
    except ValueError as error:
        raise AttributeError(str(error)) from None
