import io
import json

import pytest
from rich.console import Console

from mlpcore.bench import avx2
from mlpcore.bench.checks import WrongAnswer, check
from mlpcore.bench.cli import main
from mlpcore.bench.hardware import Hardware, find
from mlpcore.bench.job import Job
from mlpcore.bench.problem import Problem
from mlpcore.bench.reference import ACTIVATIONS
from mlpcore.bench.results import Measurement, Results
from mlpcore.bench.sweep import report, workloads
from mlpcore.bench.workloads import NORMS


def test_workloads_cover_the_stated_ranges():
    drawn = [workloads.draw(3, number) for number in range(600)]
    assert {w.activation for w in drawn[:15]} == set(ACTIVATIONS)
    assert {w.norm for w in drawn[:4]} == {None, *NORMS}
    assert {w.dtype for w in drawn} == {"float32", "float64"}
    assert {len(w.widths) - 1 for w in drawn} == set(range(1, 13))
    widths, rows = {n for w in drawn for n in w.widths}, {w.rows for w in drawn}
    assert (min(widths), max(widths)) == (1, 2048) and any(n % 2 and n > 1000 for n in widths)
    assert min(rows) == 1 and 50_000 < max(rows) <= 100_000


def test_a_workload_depends_on_its_seed_and_number_alone():
    assert workloads.plan(1, [5], ["training"]) == workloads.plan(1, range(9), ["training"])[5:6]
    assert workloads.draw(1, 5).widths != workloads.draw(2, 5).widths


def test_training_that_does_nothing_is_a_wrong_answer():
    problem = Problem(*workloads.plan(0, [0], ["training"]))
    with pytest.raises(WrongAnswer, match="unchanged"):
        check(problem, Job(lambda count: None, lambda: problem.weights), None)


def printed(ratios, peers=("jax", "torch")):
    results = Results(Hardware("cpu", "this processor", 1, 128))
    cases = workloads.plan(7, range(len(ratios)), ["training"])
    for case, ratio in zip(cases, ratios, strict=True):
        ours = {"mlpcore": [1 / ratio]} if ratio else {}
        results.measurements.append(Measurement(case, ours | {name: [1.0] for name in peers}))
    report.show(results, Console(file=(text := io.StringIO()), width=200))
    return text.getvalue()


def test_the_worst_ratio_comes_first():
    text = printed([8, 1, 27])
    assert text.index(" 7.1 ") < text.index(" 7.0 ") < text.index(" 7.2 ")
    assert "Geometric mean 6.00× over 3 of 3" in text


@pytest.mark.parametrize(
    ("ratios", "outcome"),
    [([9, 0.96], "met"), ([9, 0.94], "missed"), ([1.9, 1.9], "missed"), ([9, None], "missed")],
)
def test_the_target(ratios, outcome):
    assert f"none slower: {outcome}" in printed(ratios)


def test_the_target_needs_the_peers():
    assert "counts only with jax in the run" in printed([9], peers=["torch"])


def test_the_note_tells_who_was_held_to_avx2():
    held, free = avx2.note(["mlpcore", "onnxruntime", "torch"]).split(". ")
    assert held.endswith("mlpcore, torch") and free.endswith("onnxruntime")


@pytest.mark.parametrize("options", ["--rows 5", "--count 0", "--seed -1", "--mode steps"])
def test_bad_options_get_one_line(options, capsys):
    assert main(["bench", "--sweep", *options.split()]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_a_sweep_runs(tmp_path, capsys):
    def is_small_and_double(number):
        w = workloads.draw(0, number)
        return w.dtype == "float64" and len(w.widths) == 3 and max(w.widths) < 100

    number, path = next(filter(is_small_and_double, range(5000))), tmp_path / "sweep.json"
    held = ["--avx2"] if find("cpu").vector_bits == 512 else []
    options = f"--sweep --numbers {number} --peers eager --rounds 1".split()
    assert main(["bench", *options, "--json", str(path), *held]) == 0
    rows = json.loads(path.read_text())["measurements"]
    assert [sorted(row["medians"]) for row in rows] == [["eager", "mlpcore"]] * 2
    text = capsys.readouterr().out
    assert text.count("Geometric mean") == 2
    assert ("Held to AVX2: mlpcore, eager" in text) == bool(held)
