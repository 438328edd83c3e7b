"""The exported file: whole or not at all, with its weights apart when they are too large."""

import numpy as np
import pytest
from onnx_kit import exported, session
from textbook import assert_matches

import mlpcore as m
from mlpcore.export import files

X = np.ones((2, 40), np.float32)


def network(seed):
    return m.MLP([40, 30, 20], seed=seed, compile=False)


@pytest.fixture
def too_large(monkeypatch):
    monkeypatch.setattr(files, "_MOST_INLINE_BYTES", 5000)


def test_large_weights_go_beside_the_file_and_replace_earlier_ones(tmp_path, too_large):
    (other := tmp_path / "model.onnx.data").write_text("not ours")
    for seed in range(2):
        assert_matches(exported(network(seed), tmp_path)(X), network(seed)(X))
        assert (tmp_path / "model.onnx").stat().st_size < 2000
        assert len(list(tmp_path.iterdir())) == 3
    m.MLP([2, 2]).to_onnx(tmp_path / "model.onnx")
    assert set(tmp_path.iterdir()) == {tmp_path / "model.onnx", other}


def test_a_failed_write_leaves_the_old_model_and_nothing_else(tmp_path, too_large, monkeypatch):
    def full(*args):
        raise OSError("the disk is full")

    network(0).to_onnx(path := tmp_path / "model.onnx")
    before = set(tmp_path.iterdir())
    monkeypatch.setattr(type(path), "write_bytes", full)
    with pytest.raises(OSError, match="full"):
        network(1).to_onnx(path)
    assert set(tmp_path.iterdir()) == before
    assert_matches(session(path).run(None, {"input": X})[0], network(0)(X))


def test_the_same_network_gives_the_same_bytes(tmp_path):
    network(0).to_onnx(tmp_path / "a")
    network(0).to_onnx(str(tmp_path / "b"))
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_missing_folders_and_folders_in_the_way(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        network(0).to_onnx(tmp_path / "absent" / "model.onnx")
    with pytest.raises(IsADirectoryError, match="not a file"):
        network(0).to_onnx(tmp_path)
