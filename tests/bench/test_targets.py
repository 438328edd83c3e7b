"""The rules, on made-up times."""

import json
from dataclasses import replace

import pytest

from mlpcore.bench.export import write_json
from mlpcore.bench.hardware import Hardware
from mlpcore.bench.results import Measurement, Results
from mlpcore.bench.targets import judge
from mlpcore.bench.workloads import Case, Workload

CPU = Hardware("cpu", "a processor", 2, 256)
GPU = Hardware("cuda:0", "a card", 0, 0)
PEERS = {"onnxruntime": 100.0, "onnxruntime-1": 100.0, "jax": 100.0, "torch": 100.0}


def measurement(times, mode="inference", widths=(10, 10, 10), rows=1, **limits):
    """By default, the arithmetic takes one second at the limit."""
    case = Case(Workload("made-up", widths, "relu", None, rows, rows), mode, rows)
    samples = {name: [seconds * 9, seconds, seconds / 9] for name, seconds in times.items()}
    return Measurement(case, samples, {"arithmetic": [case.operations]} | limits)


def verdict(row, hardware=CPU):
    return judge(Results(hardware, measurements=[row]))[0]


@pytest.mark.parametrize(
    ("mode", "best_peer", "target"),
    [
        ("inference", 10.0, 5.0),
        ("inference", 2.0, 1 / 0.9),
        ("training", 2.0, 1 / 0.8),
        ("training", 1.1, 1.1 * 1.05),
    ],
)
def test_cpu_target(mode, best_peer, target):
    for ours, met in ((target * 0.99, True), (target * 1.01, False)):
        found = verdict(measurement(PEERS | {"jax": best_peer, "mlpcore": ours}, mode))
        assert (found.best_peer, found.met) == ("jax", met)
        assert found.target == pytest.approx(target)
        assert found.speedup == pytest.approx(best_peer / ours)
        assert found.share_of_limit == pytest.approx(1 / ours)


def test_a_target_needs_its_peers():
    times = {"mlpcore": 2.0, "jax": 10.0, "torch": 10.0}
    assert verdict(measurement(times, "inference")).met is None
    assert verdict(measurement(times, "training")).met is True


def test_the_limit_is_not_below_a_throughput_seen_in_another_row():
    slow, fast = measurement({"mlpcore": 4.0}), measurement({"mlpcore": 4.0, "jax": 0.5})
    first, _ = judge(Results(CPU, measurements=[slow, fast]))
    assert first.limit == pytest.approx(2 * slow.case.operations)


@pytest.mark.parametrize(
    ("widths", "rows", "target"),
    [((32, 64, 4), 2**18, 40.0), ((32, 64, 4), 256, 60.0), ((784, 1024, 10), 2**18, 80.0)],
)
def test_gpu_target(widths, rows, target):
    row = measurement({"mlpcore": 5.0, "jax": 120.0, "torch": 130.0}, "training", widths, rows)
    assert verdict(row, GPU).target == pytest.approx(target)


def test_narrow_gpu_inference_is_held_to_the_cards_memory_limit():
    traffic = 4 * (2**18 * (32 + 4) + 32 * 64 + 64 * 4)
    times = {"mlpcore": 7.0, "jax": 120.0, "torch": 130.0}
    row = measurement(times, "inference", (32, 64, 4), 2**18, memory=[traffic / 3])
    assert verdict(row, GPU).target == pytest.approx(6.0)


def test_json_keeps_the_peers_of_a_case_that_the_engine_failed(tmp_path):
    row = measurement(PEERS)
    row.errors["mlpcore"] = "wrong answer"
    results = Results(CPU, measurements=[row])
    write_json(results, tmp_path / "results.json")
    (entry,) = json.loads((tmp_path / "results.json").read_text())["measurements"]
    assert entry["medians"] == PEERS
    assert entry["verdict"]["met"] is None
    assert results.engine_failed


@pytest.mark.parametrize(
    ("precision", "target"), [("full", 80.0), ("tf32", 120.0), ("bf16", 120.0)]
)
def test_wide_gpu_targets_follow_the_precision_and_leave_out_our_eager_path(precision, target):
    times = {"mlpcore": 5.0, "eager": 6.0, "jax": 120.0, "torch": 130.0}
    row = measurement(times, "inference", (784, 1024, 10), 2**18, memory=[1e30])
    row.limits["tensor cores"] = [4 * row.case.operations]
    found = verdict(row, replace(GPU, precision=precision))
    assert (found.best_peer, found.target) == ("jax", target)
    assert found.limit == 4 * row.case.operations
