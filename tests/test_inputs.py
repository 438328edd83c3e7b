import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from textbook import assert_matches

import mlpcore
from mlpcore.backends import dispatch

X = np.arange(12, dtype=np.float32).reshape(4, 3)
FORMS = {
    "strided": lambda: np.repeat(X, 2, axis=1)[:, ::2],
    "backwards": lambda: X[::-1].copy()[::-1],
    "fortran": lambda: np.asfortranarray(X),
    "read-only": lambda: np.frombuffer(X.tobytes(), np.float32).reshape(4, 3),
    "unaligned": lambda: np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(4, 3),
    "byte-swapped": lambda: X.astype(X.dtype.newbyteorder()),
    "pickled": lambda: pickle.loads(pickle.dumps(X)),
    "unmasked": lambda: np.ma.array(X),
    "subclass": lambda: X.view(np.recarray),
    "memoryview": lambda: memoryview(X),
    "list": X.tolist,
    "list of arrays": lambda: list(X),
    "decimals": lambda: [[Decimal(int(v)) for v in row] for row in X],
    "pandas": lambda: pd.DataFrame(X),
    "mixed pandas": lambda: pd.DataFrame(X).astype({0: "Int64", 1: "category", 2: "float64"}),
    "odd columns": lambda: pd.DataFrame(X, columns=["schema", "requires_grad", "toarray"]),
    "polars": lambda: pytest.importorskip("polars").DataFrame(X, orient="row"),
} | {kind: lambda kind=kind: X.astype(kind) for kind in "u1 i4 i8 f2 f8 >f8 longdouble O".split()}  # noqa: SIM905


@pytest.fixture
def net(compile):
    net = mlpcore.MLP([3, 2], seed=0, compile=compile)
    net(X)  # so that every later input meets the native entry first
    return net


def expected(net, x):
    return x.astype(float) @ net.state_dict()["0.weight"].T


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_numbers(net, form):
    for found in (net(FORMS[form]()), net.eager(FORMS[form]())):
        assert type(found) is np.ndarray and found.dtype == np.float32
        assert_matches(found, expected(net, X))


@pytest.mark.parametrize("leading", [(), (1,), (0,), (2, 5), (2, 0, 3), (1, 2, 1, 3)])
def test_any_leading_dimensions(net, leading, dtype):
    x = np.random.default_rng(0).standard_normal((*leading, 3)).astype(dtype)
    for given in (x, np.asfortranarray(x)):
        assert_matches(net(given), expected(net, x))
        assert_matches(net.eager(given), expected(net, x))


def test_large_input_that_needs_converting_goes_through_in_order(net):
    x = np.random.default_rng(0).standard_normal((3, 400_001, 3))[:, 1:]
    assert_matches(net(x), expected(net, x))


def test_the_result_is_in_the_library_and_on_the_device_of_the_input(net, place):
    x = place.put(X.astype(float))
    for found in (net(x), net.eager(x), net.activations(x)[-1]):
        assert (type(found), found.device) == (type(x), x.device)
        assert_matches(dispatch.to_host(found), expected(net, X))


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_tensors(net, library):
    xp = pytest.importorskip(library)
    for x in (xp.asarray(X), xp.asarray(X, dtype=xp.bfloat16), xp.asarray(X, dtype=xp.int32)):
        for found in (net(x), net.eager(x)):
            assert type(found) is type(x)
            assert_matches(np.asarray(found), expected(net, X))


def test_a_tensor_that_requires_gradients_is_refused(net):
    with pytest.raises(TypeError, match=r"x\.detach\(\)"):
        net(pytest.importorskip("torch").ones(3, requires_grad=True))


def test_missing_values_are_nan(net):
    found = net(pd.DataFrame({"a": pd.array([1, None]), "b": [1.0, 2.0], "c": [True, False]}))
    assert np.isnan(found).tolist() == [[False, False], [True, True]]


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (np.ones((2, 4), np.float32), ValueError, r"shape \(2, 4\).*takes 3 features"),
        (np.ones((3, 7), np.float32), ValueError, r"try x\.T"),
        (np.ones((5, 3, 1), np.float32), ValueError, "flatten each example"),
        (np.array(1, np.float32), ValueError, r"shape \(\)"),
        ([], ValueError, r"shape \(0,\)"),
        ([[1, 2, 3], [1, 2]], ValueError, "rows of equal length"),
        (X * 1j, TypeError, "not complex numbers"),
        ([["1", "2", "3"]], TypeError, "not text"),
        ("123", TypeError, "not text"),
        (None, TypeError, "real numbers, but x is None"),
        ({"a": 1}, TypeError, "real numbers"),
        (pd.DataFrame({"a": [1], "b": ["2"], "c": [3]}), TypeError, "column 'b' is the text '2'"),
        (np.zeros(3, "datetime64[s]"), TypeError, "datetime64"),
        (sparse.csr_array(X), TypeError, r"x\.toarray\(\)"),
        (np.ma.masked_equal(X, 1), ValueError, "masked values"),
        (np.full(3, 1e300), ValueError, "too large for float32"),
        ([1, 2, 10**400], ValueError, "too large"),
    ],
)
def test_bad_input_gets_a_clear_error(net, x, error, message):
    for call in (net, net.eager, net.activations):
        with pytest.raises(error, match=message):
            call(x)


def test_polars_dates_are_refused(net):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"a": [1], "b": [2.0], "day": pl.Series([3], dtype=pl.Date)})
    with pytest.raises(TypeError, match="column 'day'"):
        net(frame)
