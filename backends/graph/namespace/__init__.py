"""The recording `xp`: the part of the Array API that can be compiled, in terms of primitives."""

import difflib
import math
from typing import NoReturn

import numpy as np

from mlpcore.backends.graph import primitives as _prim
from mlpcore.backends.graph import recorded as _rec
from mlpcore.backends.graph.namespace.creation import *  # noqa: F403
from mlpcore.backends.graph.namespace.elementwise import *  # noqa: F403
from mlpcore.backends.graph.namespace.indexing import *  # noqa: F403
from mlpcore.backends.graph.namespace.products import *  # noqa: F403
from mlpcore.backends.graph.namespace.reductions import *  # noqa: F403
from mlpcore.backends.graph.namespace.shapes import *  # noqa: F403

e, pi, inf, nan, newaxis = math.e, math.pi, math.inf, math.nan, None
bool, uint32, int32, int64, float32, float64 = map(np.dtype, _prim.DTYPES)
finfo, iinfo, isdtype = np.finfo, np.iinfo, np.isdtype


def __getattr__(name: str) -> NoReturn:
    known = [key for key, value in globals().items() if callable(value) and key.islower()]
    nearest = difflib.get_close_matches(name, [key for key in known if key[0] != "_"], 1)
    raise _rec.UnknownOperationError(
        f"xp.{name} cannot be recorded. "
        + (f"Did you mean xp.{nearest[0]}? Otherwise write" if nearest else "Write")
        + " it with the Array API's elementwise functions, where, clip, reductions, argmax, "
        "matmul, concat, slicing, take and take_along_axis"
    )
