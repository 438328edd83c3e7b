import os

import pytest

from mlpcore.backends.cpu import host


@pytest.mark.parametrize(
    ("asked", "files", "expected"),
    [
        ("", {}, 8),
        ("3", {"cpu.max": "100000 100000"}, 3),
        ("4,2", {}, 4),
        ("many", {"cpu.max": "max 100000"}, 8),
        ("0", {"cpu.max": "150000 100000"}, 2),
        ("", {"cpu.max": "9900000 100000"}, 8),
        ("", {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ("", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_thread_count(asked, files, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert host.thread_count(tmp_path) == expected


def test_a_wrong_vector_width_is_refused(monkeypatch):
    monkeypatch.setenv("MLPCORE_VECTOR_BITS", "64")
    with pytest.raises(ValueError, match="MLPCORE_VECTOR_BITS must be 128, 256 or 512"):
        host.target()
