"""What `approximate` takes and gives."""

import functools

import numpy as np
import pytest
import threadpoolctl

import mlpcore

quick = functools.partial(mlpcore.approximate, seconds=None, checks=2000)


def weights(result):
    return np.concatenate([w.ravel() for w in result.network.state_dict().values()]).tolist()


def test_the_seed_fixes_the_network():
    first, again, other = (quick(np.exp, (0, 1), 1e-4, seed=seed) for seed in (1, 1, 2))
    assert weights(first) == weights(again) != weights(other)
    assert first.error == again.error


def test_the_thread_count_neither_matters_nor_changes():
    found = []
    for threads in (1, 2):
        with threadpoolctl.threadpool_limits(threads, user_api="blas"):
            before = threadpoolctl.threadpool_info()
            found.append(weights(quick(lambda x: np.hypot(*x.T), [(-1, 1)] * 2, 3e-2)))
            assert threadpoolctl.threadpool_info() == before
    assert found[0] == found[1]


def in_place(x):
    x *= x
    return x


def into_one_buffer(x, buffer=np.empty(1 << 16)):  # noqa: B008
    return np.square(x[:, 0], out=buffer[: len(x)])


@pytest.mark.parametrize(
    "f", [lambda x: x[:, 0] ** 2, lambda x: (x**2).tolist(), in_place, into_one_buffer]
)
def test_how_f_hands_over_its_values_makes_no_difference(f):
    assert weights(quick(f, (0, 2), 1e-3)) == weights(quick(np.square, [[0, 2]], 1e-3))


def test_f_is_never_asked_beyond_the_bounds():
    seen = []

    def f(x):
        seen.append(x.copy())
        return np.abs(x[:, 0] - 0.1) + x[:, 1] ** 2

    quick(f, [(0.1, 0.3), (-0.7, 0)], 1e-3)
    assert np.vstack(seen).min(axis=0).tolist() == [0.1, -0.7]
    assert np.vstack(seen).max(axis=0).tolist() == [0.3, 0]


def test_the_network_is_an_ordinary_one(tmp_path):
    result, x = quick(np.sin, (0, 3), 1e-6), np.linspace(0, 3, 50)[:, None]
    result.network.save(tmp_path / "sine.safetensors")
    assert np.abs(mlpcore.load(tmp_path / "sine.safetensors")(x) - np.sin(x)).max() < 1e-6
    assert np.abs(result.network.jacobian(x)[:, 0] - np.cos(x)).max() < 1e-3


@pytest.mark.parametrize(
    "activation", ["sigmoid", "elu", "selu", "gelu", "gelu_tanh", "silu", "mish", "softplus", "sin"]
)
def test_other_activations(activation):
    result, x = quick(np.exp, (0, 2), 1e-4, activation=activation), np.linspace(0, 2, 999)[:, None]
    assert activation in repr(result.network)
    assert np.abs(result.network(x) - np.exp(x)).max() < 1e-4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bounds": [(0, 1), (1, 0)]}, r"input 1, \(1.0, 0.0\), are reversed"),
        ({"bounds": (0, np.inf)}, "must be finite"),
        ({"bounds": (np.nan, 1)}, "must be finite"),
        ({"bounds": (2, 2)}, "are equal"),
        ({"bounds": (-1e308, 1e308)}, "apart"),
        ({"bounds": (0, 1, 2)}, "a pair"),
        ({"bounds": []}, "a pair"),
        ({"tol": 0}, "tol must be"),
        ({"tol": -1}, "tol must be"),
        ({"tol": np.nan}, "tol must be"),
        ({"tol": [1, 1]}, "tol has 2 values, but f has 1 outputs"),
        ({"f": lambda x: x.T}, "f gave shape"),
        ({"f": lambda x: x[0]}, "f gave shape"),
        ({"f": lambda x: x[:, [0] * (1 + (len(x) > 100))]}, "1 outputs at first, and then 2"),
        ({"depth": 0}, "depth must be"),
        ({"activation": "softmax"}, "unknown activation"),
        ({"activation": "identity"}, "unknown activation"),
        ({"seconds": 0}, "seconds must be"),
        ({"max_width": 0}, "max_width must be"),
    ],
)
def test_bad_values_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        quick(**{"f": np.sin, "bounds": (0, 1), "tol": 1e-3} | change)


@pytest.mark.parametrize(
    ("f", "message"),
    [("sin", "f must be a function"), (lambda x: 1j * x, "complex"), (lambda x: None, "None")],
)
def test_a_function_of_the_wrong_kind_is_named(f, message):
    with pytest.raises(TypeError, match=message):
        quick(f, (0, 1), 1e-3)


@pytest.mark.parametrize("f", [lambda a, b: a * b, lambda x: 1 if x > 0 else x, lambda x: x[:, 2]])
def test_a_function_that_fails_on_rows_is_told_what_it_was_given(f):
    with pytest.raises((TypeError, ValueError, IndexError), match="a row for each point"):
        mlpcore.approximate(f, [(0, 1)] * 2, 0.1)
