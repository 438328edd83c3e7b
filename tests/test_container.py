"""The file itself: written whole or not at all, and refused if it is not ours."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import mlpcore as m

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")
NET = m.MLP([2, 3], seed=0)


@pytest.fixture
def path(tmp_path):
    NET.save(tmp_path / "net.safetensors")
    return tmp_path / "net.safetensors"


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(m.FileFormatError, match=r"net\.safetensors is damaged, cut short"):
            m.load(path)


@pytest.mark.parametrize("content", [b"a,b\n1,2\n" * 9, pickle.dumps(NET), b"\xff" * 99])
def test_a_foreign_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(m.FileFormatError, match="not a model file"):
        m.load(path)


@pytest.mark.parametrize("header", ["", "[]", "{}", "[" * 100_000], ids=len)
def test_a_header_that_is_not_ours_is_refused(path, header):
    save_file({}, path, {"mlpcore": header})
    with pytest.raises(m.FileFormatError, match="not a model file"):
        m.load(path)


def test_one_model_always_gives_the_same_bytes(path):
    group, contents = m.Group(größe=1.0, net=NET), set()
    for _ in range(20):
        group.save(path)
        contents.add(path.read_bytes())
    assert len(contents) == 1 and m.load(path).größe == 1


def test_plain_safetensors_are_pointed_to_load_state_dict(path):
    save_file({"weight": np.ones(2)}, path)
    with pytest.raises(m.FileFormatError, match="load_state_dict"):
        m.load(path)


def test_missing_files_and_folders(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        m.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="no folder"):
        NET.save(tmp_path / "absent" / "net")
    with pytest.raises(IsADirectoryError, match="not a file"):
        NET.save(tmp_path)


@posix
def test_saving_does_not_replace_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a file"):
        NET.save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


@posix
def test_saving_keeps_links_and_permissions(path):
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    m.MLP([5, 1]).save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert m.load(path).n_in == 5


@posix
def test_the_longest_name(tmp_path):
    NET.save(tmp_path / ("網" * 85))
    assert m.load(tmp_path / ("網" * 85)).n_in == 2


@posix
def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, run_python):
    source = """
    import resource, mlpcore
    net = mlpcore.MLP([100, 100])
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    try:
        net.save("net.safetensors")
    except OSError as error:
        print(error)
    """
    assert "cannot save" in run_python(source)
    assert m.load(path).n_in == 2 and list(path.parent.iterdir()) == [path]


def test_a_process_killed_while_saving_leaves_a_whole_file(path):
    source = (
        "import sys, mlpcore\nn = mlpcore.MLP([2000, 2000], seed=0)\nwhile 1: n.save(sys.argv[1])"
    )
    with subprocess.Popen([sys.executable, "-c", source, path]) as saver:
        try:
            while len(os.listdir(path.parent)) == 1 and path.stat().st_size < 9999:
                assert saver.poll() is None
        finally:
            saver.kill()
    found = m.load(path)
    expected = m.MLP([found.n_in, found.n_out], seed=0).state_dict()["0.weight"]
    np.testing.assert_array_equal(found.state_dict()["0.weight"], expected)
