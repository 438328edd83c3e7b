"""Peers run in their own processes: imported here, their settings would reach other tests."""

import os
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from mlpcore.bench.contenders import CPU_LIMITS, PEERS, Contender
from mlpcore.bench.contenders.cpu_limit import MultiplyAddLoop
from mlpcore.bench.hardware import Hardware, child_environment
from mlpcore.bench.process import WorkerError, WorkerProcess
from mlpcore.bench.race import racing
from mlpcore.bench.reference import ACTIVATIONS
from mlpcore.bench.results import Results
from mlpcore.bench.workloads import MODES, NORMS, Case, Workload

CPU = Hardware("cpu", "this processor", 1, 128)


def measure(race, mode="inference", activation="relu", norm=None, outputs=3):
    workload = Workload("small", (5, 12, 9, outputs), activation, norm, 16, 16)
    case = Case(workload, mode, 16, 1 if mode == "inference" else 8)
    return race.measure(case, rounds=2, sample_seconds=1e-4, show=lambda stage: None)


def network_modes(contender):
    """Objectives have workloads, and tests, of their own."""
    return [mode for mode in contender.modes if mode in MODES]


@pytest.fixture(scope="module", params=["onnxruntime", "jax", "torch", "sklearn"])
def peer(request):
    contender = PEERS[request.param][0]
    if contender.missing:
        pytest.skip(f"{contender.name} is not installed")
    with racing(Results(CPU), [contender]) as race:
        assert race.results.absent == {}
        yield contender, race


def test_a_peer_agrees_with_the_reference_on_every_activation(peer):
    contender, race = peer
    rows = {name: measure(race, activation=name) for name in ACTIVATIONS}
    assert {name: row.errors for name, row in rows.items() if row.errors} == {}
    timed = {name for name, row in rows.items() if row.samples}
    few = {"identity", "relu", "sigmoid", "tanh"}
    assert timed == (few if contender.name == "sklearn" else set(ACTIVATIONS))


@pytest.mark.parametrize("norm", [None, *NORMS])
def test_a_peer_passes_the_checks_in_each_of_its_modes(peer, norm):
    contender, race = peer
    # Two classes are a case of their own in scikit-learn.
    for mode in network_modes(contender):
        row = measure(race, mode, norm=norm, outputs=3 if norm else 2)
        assert row.errors == {}
        expected = 0 if contender.name == "sklearn" and norm else 2
        assert len(row.samples.get(contender.name, [])) == expected


@pytest.mark.parametrize("name", ["jax", "torch"])
def test_a_peer_in_bf16_passes_the_checks_at_that_precision(name):
    (contender,) = PEERS[name]
    if contender.missing:
        pytest.skip(f"{name} is not installed")
    with racing(Results(replace(CPU, precision="bf16")), [contender]) as race:
        for mode in network_modes(contender):
            row = measure(race, mode, norm="batch")
            assert row.errors == {} and len(row.samples[name]) == 2


def test_missing_and_broken_peers_lose_nothing_else():
    missing = Contender("missing", "jax_peer", ("no_such_package",))
    broken = Contender("broken", "no_such_module", ("numpy",))
    failing = Contender("failing", "cpu_limit", ("numpy",), {"no_such_option": True})
    with racing(Results(CPU), [missing, broken, failing, *CPU_LIMITS]) as race:
        row = measure(race)
    assert race.results.absent["missing"] == "no_such_package not installed"
    assert "no_such_module" in race.results.absent["broken"]
    assert "no_such_option" in row.errors["failing"]
    assert len(row.limits["arithmetic"]) == 2


def test_a_worker_that_dies_loses_one_case():
    with racing(Results(CPU), CPU_LIMITS) as race:

        def kill_when_timing_starts(stage):
            if stage.startswith("round"):
                race.workers["arithmetic"]._process.kill()

        case = Case(Workload("small", (2, 2), "relu", None, 1, None), "inference", 1)
        lost = race.measure(case, 1, 1e-4, kill_when_timing_starts)
        assert "process ended" in lost.errors["arithmetic"]
        assert "arithmetic" in measure(race).limits


def test_a_silent_worker_is_given_up(tmp_path):
    with closing(WorkerProcess(child_environment(CPU, str(tmp_path)), patience=0.1)) as worker:
        with pytest.raises(WorkerError, match="no answer"):
            worker.receive()
        assert not worker.alive


def test_workers_do_not_inherit_openblas_overrides(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    assert "OPENBLAS_CORETYPE" not in child_environment(CPU, "cache")
    assert os.environ["OPENBLAS_CORETYPE"] == "Haswell"


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_the_limit_loop_does_all_the_work_that_it_is_credited_with(bits):
    values = MultiplyAddLoop(bits)(10, scale=2.0, shift=1.0)
    assert values.shape[1] * 32 == bits
    np.testing.assert_array_equal(values, 2**11 - 1)
