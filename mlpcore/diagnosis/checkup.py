"""`diagnose`: checks its arguments, and takes a network through measurement and judgement."""

from typing import Any

import numpy as np

from mlpcore.backends.dispatch import CPU
from mlpcore.diagnosis.faults import Examination
from mlpcore.diagnosis.report import Diagnosis
from mlpcore.diagnosis.trace import trace
from mlpcore.ids import check_ids
from mlpcore.inputs import converted
from mlpcore.network import Sequential

# Every layer's values and gradients are held at once.
MOST_ROWS = 2048


def diagnose(net: Sequential, x: Any) -> Diagnosis:
    """How signal and gradient travel through `net` for the examples `x`. Changes nothing.

    BatchNorm uses the statistics of `x`, as in training, and dropout is off.
    """
    if not isinstance(net, Sequential):
        raise TypeError(
            f"diagnose takes an MLP or a Sequential, not {type(net).__name__}: "
            "of several networks, pass one at a time"
        )
    architecture, _, given = net._prepared(x)
    rows = converted(given, CPU, architecture.dtype)
    if len(rows) < 2:
        raise ValueError(f"diagnose needs at least 2 examples, and best hundreds, not {len(rows)}")
    check_ids(architecture, rows)
    chosen = np.sort(np.random.default_rng(0).permutation(len(rows))[:MOST_ROWS])
    weights = net._store.weights()
    measured = trace(architecture, weights, rows[chosen])
    trained = net._model.clock.step > 0 or bool(net._store.optimizers)
    examination = Examination(measured, weights, trained)
    return Diagnosis(measured.readings, examination.findings(rows), examination.notes())
