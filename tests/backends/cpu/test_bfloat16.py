"""precision="bf16" on the CPU, against float64 products of operands that are rounded by hand."""

from pathlib import Path

import numpy as np
import pytest

from mlpcore import MLP, SGD, Ensemble, derivative, load
from mlpcore.backends.cpu import host

needs_bfloat16 = pytest.mark.skipif(not host.target().has_bfloat16, reason="no AVX-512 BF16")


def rounded(x):
    bits = x.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32).astype(float)


@needs_bfloat16
@pytest.mark.parametrize(("n_in", "n_out"), [(48, 48), (49, 65), (81, 130), (1201, 900)])
def test_operands_are_rounded_and_sums_are_not(n_in, n_out):
    net = MLP([n_in, n_out], precision="bf16", device="cpu", seed=0)
    x = np.random.default_rng(0).standard_normal((37, n_in), np.float32)
    whole = net(x)
    np.testing.assert_allclose(whole, rounded(x) @ rounded(net.state_dict()["0.weight"]).T, 0, 2e-5)
    for rows in (1, 3, 16):
        np.testing.assert_array_equal(net(x[:rows]), whole[:rows])
    x[1, -1] = np.nan
    assert np.isnan(net(x)).any(axis=1).tolist() == [row == 1 for row in range(37)]


@needs_bfloat16
def test_training_stays_near_full_precision():
    x = np.random.default_rng(0).standard_normal((200, 51))
    full, reduced = (MLP([51, 70, 49, 3], "tanh", precision=p, seed=0) for p in ("full", "bf16"))
    for net in (full, reduced):
        net.fit(x, x[:, :3], optimizer=SGD(0.05), epochs=3, batch_size=50)
    assert 1e-6 < np.abs(full.eager(x) - reduced.eager(x)).max() < 1e-2


@needs_bfloat16
@pytest.mark.parametrize("at_end", [False, True])
def test_ragged_pairs_stay_inside_their_buffers(run_python, at_end):
    tests = Path(__file__).parents[2]
    source = f"""
        import sys; sys.path.insert(0, {str(tests)!r})
        import numpy as np, mlpcore
        from soundness import guards
        guards.install({at_end}, apart=True)
        net = mlpcore.MLP([49, 131, 81, 50], precision="bf16", seed=0)
        x = np.ones((23, 49), "f")
        net.step(x, np.ones((23, 50)))
        print(max(np.abs(net(rows) - net.eager(rows)).max() for rows in (x, x[:3])))
    """
    assert float(run_python(source)) < 0.05


@pytest.mark.parametrize(
    ("options", "bits"),
    [({"dtype": "float64"}, "512"), ({}, "256"), ({"precision": "tf32"}, "512")],
)
def test_elsewhere_the_precision_is_full(monkeypatch, options, bits):
    monkeypatch.setenv("MLPCORE_VECTOR_BITS", bits)
    net = MLP([64, 64], **{"precision": "bf16"} | options, device="cpu", seed=0)
    x = np.random.default_rng(0).standard_normal((5, 64))
    np.testing.assert_allclose(net(x), net.eager(x), 0, 1e-5)


@needs_bfloat16
def test_an_ensemble_does_not_round_a_member_of_full_precision():
    ensemble = Ensemble([MLP([64, 64], precision=p, seed=0) for p in ("bf16", "full")])
    x = np.random.default_rng(0).standard_normal((5, 64))
    np.testing.assert_allclose(ensemble.outputs(x)[1], ensemble[1].eager(x), 0, 1e-5)


@needs_bfloat16
@pytest.mark.parametrize("widths", [[50, 70, 49], [49, 70, 50]])
def test_derivatives_stay_near_full_precision_and_a_file_keeps_the_bits(widths, tmp_path):
    x = np.random.default_rng(0).standard_normal((20, widths[0]))

    def objective(xp, net, data):
        return xp.mean(derivative(net, 0, 1)(data["x"]) ** 2)

    def derivatives(net):
        of_loss = net.gradients(x, np.ones((20, widths[-1])))
        of_objective = net.gradients({"x": x}, objective=objective)
        return net.jacobian(x), of_loss["0.weight"], of_objective["0.weight"]

    full, reduced = (MLP(widths, "tanh", precision=p, seed=0) for p in ("full", "bf16"))
    for exact, found in zip(derivatives(full), derivatives(reduced), strict=True):
        assert 1e-5 < np.abs(found - exact).max() / np.abs(exact).max() < 0.02
    reduced.save(tmp_path / "net.safetensors")
    np.testing.assert_array_equal(load(tmp_path / "net.safetensors")(x), reduced(x))
