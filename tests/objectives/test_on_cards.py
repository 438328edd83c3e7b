"""A group on a card learns as it does on the CPU."""

import numpy as np
import pytest
from gpu_support.fixtures import card, machine  # noqa: F401
from training_kit import distance

from mlpcore import MLP, SGD, Group, derivative

rng = np.random.default_rng(0)
DATA = {"inside": rng.random((21, 2)), "edge": (rng.random((9, 2)), rng.random((9, 1)))}


@pytest.mark.usefixtures("card")
def test_derivatives_captured_values_and_moving_back(compile, monkeypatch, tmp_path):
    if compile:
        pytest.importorskip("triton")
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))

    def objective(xp, m, d):
        p, (edge, known) = d["inside"], d["edge"]
        residual = derivative(m.u, 1)(p) - m.nu * derivative(m.u, 0, 0)(p) - source(p)
        return {"loss": xp.mean(residual**2) + beta * xp.mean(m.u(edge) * known), "r": residual}

    source = MLP([2, 1], device="cpu", seed=1)
    on_host = Group(u=MLP([2, 5, 1], "tanh", device="cpu", compile=compile, seed=0), nu=0.1)
    on_card = on_host.copy().to("cuda")
    assert on_card.device == on_card.u.device == "cuda:0"
    for beta in (2, 3, 5):  # noqa: B007
        found, expected = (
            group.step(DATA, objective=objective, optimizer=SGD(0.01))
            for group in (on_card, on_host)
        )
        assert distance({"r": found["r"]}, {"r": expected["r"]}) < 1e-5
        source.blend(MLP([2, 1], device="cpu", seed=2), 0.5)
    assert distance(on_card.to("cpu").state_dict(), on_host.state_dict()) < 1e-5
    assert on_card.u.device == "cpu"
