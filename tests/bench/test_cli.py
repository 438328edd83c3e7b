import json

import pytest

import mlpcore
from mlpcore.bench.cli import main

TINY = ["bench", "--widths", "6,10,3", "--rows", "8", "--batch-size", "16", "--rounds", "1"]


def test_devices_lists_each_with_its_fix(capsys):
    assert main(["devices", "--require", "cpu"]) == 0
    printed = capsys.readouterr().out
    for device in mlpcore.devices():
        assert device.description in printed
        assert device.fix in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bench --workloads feild", "did you mean 'field'"),
        ("bench --widths 4 4 --activation rellu", "did you mean 'relu'"),
        ("bench --widths 4 x", "positive integers"),
        ("bench --widths 4", "two or more"),
        ("bench --norm layer", "--widths"),
        ("bench --rows 0", "at least 1"),
        ("bench --workloads policy --mode training", "nothing to time"),
        ("bench --plot chart.docx", ".png"),
        ("bench --json .", "not a regular file"),
        ("bench --precision fp16", "full, tf32, bf16"),
        ("bench --precision tf32", "--device cuda"),
        ("bench --numbers 5", "--numbers applies only to --sweep"),
        ("bench --models catboost", "--models applies only to --tables"),
        ("bench --tables . --json out.json", "--json does not apply to --tables"),
        ("bench --tables . --precision bf16", "--precision does not apply to --tables"),
        ("bench --tables . --ensembles", "--ensembles does not apply to --tables"),
        ("bench --sweep --device cuda", "--device does not apply to --sweep"),
        ("bench --sweep --batch-size 8", "--batch-size does not apply to --sweep"),
        ("bench --device tpu", "tpu"),
        ("bench --device cuda:99", "cuda:99"),
        ("devices --require cuda:99", "cuda:99"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, capsys):
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_bench_reports_in_a_table_a_file_and_a_chart(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    results, chart = tmp_path / "new" / "results.json", tmp_path / "chart.png"
    files = ["--json", str(results), "--plot", str(chart)]
    assert main([*TINY, "--mode", "inference", "--peers", "eager", "--startup", *files]) == 0

    document = json.loads(results.read_text())
    (row,) = document["measurements"]
    assert row["case"]["workload"]["widths"] == [6, 10, 3]
    assert row["verdict"]["speedup"] == row["medians"]["eager"] / row["medians"]["mlpcore"]
    assert row["verdict"]["met"] is None
    assert document["startups"][0]["disk_cache"] is not None
    assert chart.read_bytes().startswith(b"\x89PNG")
    printed = capsys.readouterr().out
    assert document["hardware"]["description"] in printed
    assert "A target counts only with" in printed
