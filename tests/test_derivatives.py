import numpy as np
import pytest

from mlpcore import MLP, Group, derivative, stop_gradient
from mlpcore.backends.dispatch import to_host

P = np.random.default_rng(0).random((9, 2))
X, Y = P[:, :1], P[:, 1:]


def polynomial(p):
    return p[:, :1] ** 4 * p[:, 1:] ** 3


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ((0,), 4 * X**3 * Y**3),
        ((0, 1), 12 * X**3 * Y**2),
        ((1, 0), 12 * X**3 * Y**2),
        ((0, 0, 0, 0), 24 * Y**3),
        ((1, 1, 1, 1), 0 * X),
    ],
)
def test_closed_forms_in_each_library(columns, expected, place):
    points = place.put(P)
    found = derivative(polynomial, *columns)(points)
    assert type(found) is type(points)
    np.testing.assert_allclose(to_host(found), expected, rtol=1e-12, strict=True)


def test_of_a_network_it_is_a_column_of_the_jacobian_and_follows_the_weights(dtype):
    net = MLP([2, 6, 3], "gelu", norm="layer", dropout=0.5, dtype=dtype, seed=0)
    slope = derivative(net, 1)
    for _ in range(2):
        np.testing.assert_allclose(slope(P), net.jacobian(P)[:, :, 1], atol=1e-5, strict=True)
        net.blend(MLP([2, 6, 3], "gelu", norm="layer", dropout=0.5, dtype=dtype, seed=1), 0.5)


def test_lists_integers_one_row_and_no_rows():
    slope = derivative(polynomial, 0)
    assert slope([[1, 2]]).tolist() == [[32.0]]
    assert slope(np.empty((0, 2))).shape == (0, 1)


def test_a_tensor_gives_a_tensor():
    torch = pytest.importorskip("torch")
    net = MLP([2, 4, 1], "tanh", dtype="float64", seed=0)
    found = derivative(net, 0)(torch.tensor(P))
    torch.testing.assert_close(found, torch.tensor(net.jacobian(P)[:, :, 0]))


def test_a_function_that_gives_a_vector_has_a_vector_as_derivative():
    found = derivative(lambda p: p[:, 0] * p[:, 1], 0)(P)
    np.testing.assert_array_equal(found, P[:, 1], strict=True)


def test_an_inner_derivative_takes_the_outer_variable_as_a_constant():
    def outer(p):
        return p * derivative(lambda q: p * q**2, 0)(p)  # 2p³

    np.testing.assert_allclose(derivative(outer, 0)(X), 6 * X**2)


def test_stop_gradient_holds_for_derivatives_too():
    np.testing.assert_array_equal(derivative(lambda p: p * stop_gradient(p), 0)(X), X)


def test_at_points_that_depend_on_a_parameter(compile):
    def objective(xp, m, d):
        return xp.sum(derivative(lambda p: p**3, 0)(m.scale * d["x"]))  # 3 s² Σ x²

    group = Group(net=MLP([1, 1], dtype="float64", compile=compile), scale=2.0)
    slopes = group.gradients({"x": X}, objective=objective)
    assert slopes["scale"] == pytest.approx(12 * (X**2).sum())


@pytest.mark.parametrize("rows", [1, 2, 9])
def test_at_plain_points_inside_an_objective(rows, compile):
    def f(p):
        return p[:, 0] * derivative(lambda q: q[:, 0] ** 2 * q[:, 1] ** 3, 0)(p)  # 2x²y³

    def objective(xp, net, d):
        return {"loss": xp.sum(net(P)), "slope": derivative(f, 1)(P[:rows])}

    found = MLP([2, 1], dtype="float64", compile=compile).step({}, objective=objective)["slope"]
    np.testing.assert_allclose(found, (6 * X**2 * Y**2)[:rows, 0], strict=True)


def test_a_product_that_mixes_plain_points_is_refused():
    def objective(xp, net, d):
        return xp.sum(derivative(lambda p: np.ones((9, 9)) @ net(p), 0)(P))

    with pytest.raises(ValueError, match="cannot multiply"):
        MLP([2, 1]).gradients({}, objective=objective)


def test_a_result_computed_beforehand_is_refused_and_a_constant_is_not():
    def beforehand(xp, net, d):
        u = net(d["p"])
        return xp.mean((derivative(lambda p: u, 0)(d["p"]) - u) ** 2)

    def constant(xp, net, d):
        slope = derivative(derivative(net, 0), 0)(d["p"]) + derivative(xp.ones_like, 0)(d["p"])
        return {"loss": xp.mean(net(d["p"])), "slope": slope}

    with pytest.raises(ValueError, match="ignores its argument"):
        MLP([2, 1]).step({"p": P}, objective=beforehand)
    assert not MLP([2, 1]).step({"p": P}, objective=constant)["slope"].any()


@pytest.mark.parametrize("points", [lambda d: d["x"], lambda d: X], ids=["data", "plain"])
def test_with_dropout_it_is_the_derivative_under_the_mask_of_the_function(points, compile):
    def objective(xp, net, d):
        x, h = points(d), 1e-6
        difference = (net(x + h) - net(x - h)) / (2 * h)
        return {"loss": xp.mean(net(x)), "u": net(x), "error": derivative(net, 0)(x) - difference}

    net = MLP([1, 16, 1], "tanh", dropout=0.5, dtype="float64", compile=compile, seed=0)
    without_dropout = net(X)
    result = net.step({"x": X}, objective=objective)
    assert np.abs(result["u"] - without_dropout).max() > 0.01
    assert np.abs(result["error"]).max() < 1e-8


def test_batch_statistics_are_refused_in_training_only():
    def objective(xp, m, d):
        return xp.mean(m.k * derivative(m.u, 0)(d["p"]))

    group = Group(u=MLP([2, 4, 1], "tanh", "batch", seed=0), k=1.0)
    with pytest.raises(ValueError, match="BatchNorm in training"):
        group.gradients({"p": P}, objective=objective)
    frozen = group.gradients({"p": P}, objective=objective, train="k")
    assert frozen["k"] == pytest.approx(group.u.jacobian(P)[:, 0, 0].mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: derivative(polynomial), TypeError, "at least one column"),
        (lambda: derivative(P, 0), TypeError, "takes a function"),
        (lambda: derivative(polynomial, -1), ValueError, "at least 0"),
        (lambda: derivative(polynomial, 0.5), TypeError, "whole number"),
        (lambda: derivative(polynomial, 2)(P), ValueError, "no column 2"),
        (lambda: derivative(polynomial, 0)(P[0]), ValueError, r"x\[:, None\]"),
        (lambda: derivative(lambda p: 1.0, 0)(P), ValueError, "a result for each row"),
        (lambda: derivative(np.sin, 0)(P), TypeError, "functions of `xp`"),
        (lambda: derivative(MLP([3, 1]), 0)(P), ValueError, r"shape \(rows, 3\)"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
