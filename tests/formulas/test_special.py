import numpy as np
from scipy import special

from mlpcore import formulas


def test_erf(evaluate, dtype):
    z = np.concatenate([np.linspace(-7, 7, 9997), [1e-30, np.inf, np.nan]]).astype(dtype)
    found = evaluate(formulas.erf, z)
    np.testing.assert_allclose(found, special.erf(z.astype(float)), 4 * np.finfo(dtype).eps)
