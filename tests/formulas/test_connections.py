import numpy as np
import pytest

from mlpcore import formulas


def test_linear(evaluate, dtype):
    a, weight = np.array([[1, 2]], dtype), np.array([[1, 0], [3, 4], [0, -1]], dtype)
    assert evaluate(formulas.linear, a, weight).tolist() == [[1, 11, -2]]
    bias = np.array([10, 20, 30], dtype)
    assert evaluate(formulas.linear, a, weight, bias).tolist() == [[11, 31, 28]]


def test_embedding(evaluate):
    table = np.arange(6.0).reshape(3, 2)
    found = evaluate(formulas.embedding, np.array([2.0, 0.0, 2.0]), table)
    assert found.tolist() == [[4, 5], [0, 1], [4, 5]]


def test_dropout_draws_one_fair_mask_everywhere(evaluate):
    h = np.ones((400, 250), np.float32)
    found = evaluate(lambda xp, h: formulas.dropout(xp, h, 0.2, 7), h)
    np.testing.assert_array_equal(found, formulas.dropout(np, h, 0.2, 7))
    assert set(found.flat) == {0, 1.25}
    dropped, other = found == 0, formulas.dropout(np, h, 0.2, 8) == 0
    assert dropped.mean() == pytest.approx(0.2, abs=0.005)
    for both in (dropped[1:] & dropped[:-1], dropped[:, 1:] & dropped[:, :-1], dropped & other):
        assert both.mean() == pytest.approx(0.04, abs=0.003)
