"""The benchmark's GPU side and the self-test, on the stand-in for CuPy and on a real card."""

import json
from dataclasses import asdict

import pytest
from gpu_support import stand_in
from gpu_support.fixtures import machine, triton  # noqa: F401

from mlpcore.backends.cuda import arithmetic
from mlpcore.bench import timing
from mlpcore.bench.cli import main
from mlpcore.bench.contenders import ENGINE, GPU_LIMITS, PEERS
from mlpcore.bench.hardware import Hardware
from mlpcore.bench.worker import Worker
from mlpcore.bench.workloads import Case, Workload

# ruff: noqa: F811


def worker_for(contender, mode="inference", precision="full"):
    worker = Worker()
    worker.load(asdict(contender), asdict(Hardware("cuda:0", "a card", 0, 0, precision)))
    case = Case(Workload("small", (5, 12, 3), "relu", None, 16, 16), mode, 16, 1 + (mode[0] != "i"))
    worker.draw(asdict(case))
    worker.prepare(1e-4)
    return worker


def test_a_card_is_timed_between_two_events(machine):
    seconds = timing.on_card(1)(lambda count: machine.log.append(("work", machine.current)), 1)
    assert machine.log == [("event",), ("wait",), ("work", 1), ("event",), ("wait",)]
    assert seconds == 0.003


@pytest.mark.parametrize("mode", ["inference", "training", "steps"])
@pytest.mark.parametrize("contender", [ENGINE, *PEERS["eager"]], ids=["kernels", "eager"])
def test_the_engine_passes_the_checks_with_and_without_kernels(machine, triton, contender, mode):
    assert worker_for(contender, mode).sample() > 0
    assert bool(machine.count("kernel")) == (contender is ENGINE)


@pytest.mark.parametrize(
    ("precision", "units"),
    [("full", [1024, 341, 512]), ("tf32", [1024, 1024, 512]), ("bf16", [1024, 1024, 512])],
)
def test_the_limits_are_credited_with_their_work(machine, monkeypatch, precision, units):
    from mlpcore.bench.contenders import gpu_limit

    monkeypatch.setenv("CUPY_TF32", "0")
    monkeypatch.setattr(gpu_limit, "SIDE", 8)
    monkeypatch.setattr(gpu_limit, "cupy", stand_in.cupy)
    assert [worker_for(each, precision=precision).job.units for each in GPU_LIMITS] == units


def test_the_self_test_reports_each_way_and_fails_on_a_wrong_kernel(
    machine, triton, monkeypatch, capsys
):
    monkeypatch.setattr(stand_in.cupy.cuda.runtime, "getDeviceCount", lambda: 1)
    monkeypatch.setitem(arithmetic.RULES, "bitwise_right_shift", lambda n, x, count: x)
    assert main(["devices", "--check"]) == 1
    printed = capsys.readouterr().out
    assert "Stand-in" in printed and "numpy " in printed and "triton " in printed
    lines = [line.split()[:5] for line in printed.splitlines() if " error " in line]
    assert len(lines) == 10
    # Only the hash of dropout uses that operation.
    failed = [line[:4] for line in lines if line[4] != "ok"]
    assert failed == [["cuda:0", "compiled", "full", "training"]]


@pytest.mark.gpu
def test_bench_on_a_real_card(tmp_path, capsys):
    arguments = "bench --device cuda --widths 6 10 3 --mode inference --peers eager --rounds 1"
    assert main([*arguments.split(), "--json", str(tmp_path / "results.json")]) == 0
    for row in json.loads((tmp_path / "results.json").read_text())["measurements"]:
        assert row["errors"] == {}
        assert row["limits"].keys() == {"arithmetic", "tensor cores", "memory"}
    assert "Memory limit" in capsys.readouterr().out
