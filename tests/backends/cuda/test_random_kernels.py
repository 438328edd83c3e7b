"""Random expressions as kernels, against NumPy. MLPCORE_FUZZ multiplies the cases."""

import os

import numpy as np
import pytest
from random_expressions import expression, operands
from running import run_recorded

from mlpcore.backends import dispatch, programs


@pytest.mark.parametrize("seed", range(15 * int(os.environ.get("MLPCORE_FUZZ", "1"))))
def test_random_expression(machine, tuned_for, seed):
    tuned_for([16, 256, 1024, 4096, 65536][seed % 5])
    batches, weights = operands(seed, [19, 43, 70])
    found = run_recorded(
        lambda *given: expression(seed, *given),
        *batches,
        compiled=programs.Everywhere(members=[1, 1, 8, 64][seed % 4]),
        weights=weights,
        place=dispatch.card(0),
    )
    for ours, numpys in zip(found, expression(seed, np, *batches, *weights), strict=True):
        np.testing.assert_array_equal(ours, numpys, strict=True)
