import errno
import os
from pathlib import Path

import pytest

from mlpcore.backends import cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MLPCORE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def entry(folder):
    """The file of the key "a"."""
    cache.cached("a", lambda: b"first")
    (path,) = folder.iterdir()
    return path


def test_code_is_built_once_for_each_key(folder):
    assert cache.cached("a", lambda: b"first") == b"first"
    assert cache.cached("a", lambda: b"second") == b"first"
    assert cache.cached("b", lambda: b"third") == b"third"


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b + b"!", lambda b: b[:-1] + b"?"]
)
def test_a_damaged_entry_is_built_again(entry, damage):
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("a", lambda: b"second") == b"second"
    assert cache.cached("a", lambda: b"third") == b"second"


@pytest.mark.parametrize("make", [os.mkdir, *([os.mkfifo] if hasattr(os, "mkfifo") else [])])
def test_an_entry_that_is_no_file(entry, make):
    entry.unlink()
    make(entry)
    assert cache.cached("a", lambda: b"second") == b"second"


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_a_folder_that_takes_no_writes_is_still_read(folder, monkeypatch, code):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    cache.cached("a", lambda: b"first")
    # Permissions would not stop the superuser, whom CI runs as.
    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert cache.cached("a", lambda: b"second") == b"first"
    assert cache.cached("b", lambda: b"third") == b"third"
    assert len(list(folder.iterdir())) == 1


def test_trimming_bounds_the_folder_and_spares_other_files(folder, monkeypatch):
    monkeypatch.setattr(cache, "LARGEST_BYTES", 5000)
    folder.mkdir()
    (folder / "mine.code").write_bytes(bytes(9000))
    for key in "abcdefgh":
        cache.cached(key, lambda: bytes(2000))
    assert sorted(path.stat().st_size for path in folder.iterdir()) == [2032, 2032, 9000]


def test_a_network_answers_the_same_from_a_cold_warm_damaged_or_unusable_cache(folder, run_python):
    source = "import mlpcore; print(mlpcore.MLP([2, 9, 3], seed=0)([1, 2]).tolist())"
    cold = run_python(source)
    assert run_python(f"import mlpcore.backends.cpu.jit as j; del j.assemble; {source}") == cold
    for entry in folder.iterdir():
        entry.write_bytes(entry.read_bytes()[:-200] + bytes(200))
    assert run_python(source) == cold
    assert run_python(source, MLPCORE_CACHE=str(entry / "inside a file")) == cold
