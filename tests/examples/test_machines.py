"""The scripts of the manual's page on several machines, which need processes of their own."""

import re
import subprocess
import sys

import pytest
from mpi_kit import TESTS, run_ranks

import mlpcore

PAGE = (TESTS.parent / "docs/machines.md").read_text("utf-8")
SCRIPTS = dict(re.findall(r"^```py\n# (\S+)\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL))


def test_training_with_mpi(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPTS["train.py"])
    job = run_ranks(2, "-m", "mpi4py", "train.py", cwd=tmp_path)
    assert job.returncode == 0, job.stdout
    assert mlpcore.load(tmp_path / "model.safetensors").n_out == 2


def test_inference_with_dask_uses_one_thread_in_each_worker(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    mlpcore.MLP([8, 32, 2], norm="batch", seed=0).save(tmp_path / "model.safetensors")
    check = "assert mlpcore.devices()[0].threads == 1\n    return net(rows)"
    (tmp_path / "predict.py").write_text(SCRIPTS["predict.py"].replace("return net(rows)", check))
    job = subprocess.run(
        [sys.executable, "predict.py"], cwd=tmp_path, capture_output=True, text=True, timeout=180
    )
    assert job.returncode == 0, job.stderr


def test_the_speed_script_compares_two_ranks_with_one(tmp_path):
    script = TESTS.parent / "examples/ranks_speed.py"
    job = run_ranks(2, script, "--batches", 1, "--rounds", 1, cwd=tmp_path)
    assert job.returncode == 0 and re.search(r"2 ranks: .* times as fast", job.stdout), job.stdout
