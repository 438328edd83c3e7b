"""Random expressions, compiled and interpreted, against NumPy: a fuzzer for the schedule.

Values are small whole numbers, so every result is exact. MLPCORE_FUZZ multiplies the cases.
"""

import os

import numpy as np
import pytest
from random_expressions import expression, operands
from running import run_recorded


@pytest.mark.parametrize("seed", range(25 * int(os.environ.get("MLPCORE_FUZZ", "1"))))
def test_random_expression(seed, vector_bits):
    seed += 1000 * vector_bits
    batches, weights = operands(seed, [43, 47, 49, 200, 413])
    expected = expression(seed, np, *batches, *weights)
    for compiled in (False, True):
        found = run_recorded(
            lambda *given: expression(seed, *given), *batches, compiled=compiled, weights=weights
        )
        for mine, numpys in zip(found, expected, strict=True):
            np.testing.assert_array_equal(mine, numpys, strict=True)
