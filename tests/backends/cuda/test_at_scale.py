"""Generated networks on a real card, with as many rows as each kind of tile is made for.

Only a card shows what its compiler made of a kernel. MLPCORE_FUZZ=10 tries ten times as many.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mlpcore import MLP, SGD, Ensemble

pytestmark = pytest.mark.gpu
COUNT = int(12 * float(os.environ.get("MLPCORE_FUZZ", 1)))
NARROW = [1, 2, 3, 7, 16, 20, 32, 33, 64, 100, 128]
WIDE = [129, 200, 256, 300, 512, 1000, 1100]
ROWS = [5, 200, 1500, 5000, 20_000, 70_001]
SMOOTH = ["tanh", "gelu", "silu", "softplus", "sigmoid"]
# Of the error's root mean square, as a share of the values'.
TOLERANCES = {"full": 1e-5, "tf32": 1e-2, "bf16": 6e-2}


def generated(seed):
    """Activations are smooth, since one kink crossed by rounding would change a gradient."""
    rng = np.random.default_rng(seed)
    choices = NARROW + WIDE * (seed // len(ROWS) % 2)
    hidden = rng.choice([width for width in choices if width > 3], rng.integers(1, 4))
    widths = [int(width) for width in (rng.choice(choices[2:]), *hidden, rng.choice(choices[:13]))]
    description = widths, str(rng.choice(SMOOTH)), rng.choice([None, None, "layer", "batch", "rms"])
    precision = str(rng.choice(["full", "full", "tf32", "bf16"]))
    ours = MLP(*description, device="cuda", precision=precision, compile=True, seed=seed)
    exact = MLP(*description, device="cpu", dtype="float64")
    exact.load_state_dict(ours.state_dict())
    x, y = (rng.standard_normal((ROWS[seed % 6], n), np.float32) for n in (widths[0], widths[-1]))
    return ours, exact, x, y, TOLERANCES[precision]


def relative_error(found, expected, size=None):
    return np.linalg.norm(found - expected) / (size or np.linalg.norm(expected))


@pytest.mark.parametrize("seed", range(COUNT))
def test_inference_and_a_step_match_float64(seed):
    ours, exact, x, y, tolerance = generated(seed)
    outputs = [ours(x) for _ in range(3)]
    assert relative_error(outputs[0], exact(x)) < tolerance
    assert all(np.array_equal(outputs[0], later) for later in outputs[1:])

    before = exact.state_dict()
    for net in (ours, exact):
        net.step(x, y + x[:, :1], loss="mse", optimizer=SGD(100.0))
    learned = [key for key in before if key.endswith(("weight", "bias"))]
    size = max(np.linalg.norm(exact.state_dict()[key] - before[key]) for key in learned)
    for key in learned:
        assert relative_error(ours.state_dict()[key], exact.state_dict()[key], size) < tolerance, (
            key
        )


@pytest.mark.parametrize(("members", "widths"), [(3, [7, 200, 3]), (20, [20, 64, 33, 2])])
def test_members_match_the_same_networks_trained_alone(members, widths):
    x = np.random.default_rng(0).standard_normal((5000, widths[0]), np.float32)
    ours, theirs = (
        Ensemble([MLP(widths, "tanh", dropout=0.1, device=d, seed=s) for s in range(members)])
        for d in ("cuda", "cpu")
    )
    rates = [SGD(0.01 + 0.001 * member, momentum=0.5) for member in range(members)]
    for each in (ours, theirs):
        each.fit(x, x[:, : widths[-1]], optimizer=rates, epochs=2, batch_size=96, rows="bootstrap")
    for found, expected in zip(ours.outputs(x), theirs.outputs(x), strict=True):
        assert relative_error(found, expected) < 1e-5


def test_a_new_thread_can_call_a_network():
    cupy = pytest.importorskip("cupy")
    net, x = MLP([8, 5], device="cuda", seed=0), cupy.ones((3, 8), "float32")
    expected = net(x).get()
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_array_equal(pool.submit(net, x).result().get(), expected)
