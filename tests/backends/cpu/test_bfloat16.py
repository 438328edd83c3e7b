"""precision="bf16" on the CPU, against float64 products of operands that are rounded by hand."""

from pathlib import Path

import numpy as np
import pytest

from mlpcore import MLP, SGD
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
