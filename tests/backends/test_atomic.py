"""What a writer leaves beside its file."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from mlpcore.backends.atomic import replacing

WRITER = """
import pathlib, sys
from mlpcore.backends.atomic import replacing

with replacing(pathlib.Path(sys.argv[1])) as temporary:
    temporary.write_text("theirs")
    temporary.with_name(".tmp of a library").touch()
    print(flush=True)
    sys.stdin.read()
"""


def halfway_through_writing(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writer = subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes)
    writer.stdout.readline()
    return writer


def kill_a_writer(path):
    with halfway_through_writing(path) as writer:
        writer.kill()


def write(path):
    with replacing(path) as temporary:
        temporary.write_text("ours")


def test_the_next_write_removes_what_a_killed_one_left(tmp_path):
    path = tmp_path / "net[1].safetensors"
    kill_a_writer(path)
    assert len(list(tmp_path.iterdir())) == 1 and not path.exists()
    write(path)
    assert list(tmp_path.iterdir()) == [path]


def test_what_a_killed_writer_left_is_found_after_earlier_ones_finish(tmp_path):
    path = tmp_path / "net"
    with replacing(path) as first, replacing(path) as second:
        first.touch(), second.touch()
        kill_a_writer(path)
    assert len(list(tmp_path.iterdir())) == 2
    write(path)
    assert list(tmp_path.iterdir()) == [path]


def test_folders_that_hold_no_data_go_once_they_are_old(tmp_path):
    folders = [tmp_path / f".net.{number}.part" for number in range(4)]
    for folder, content in zip(folders, [None, "lock", "notes", None], strict=True):
        folder.mkdir()
        if content:
            (folder / content).touch()
    for folder in folders[:3]:
        os.utime(folder, (0, 0))
    write(tmp_path / "net")
    assert [folder.exists() for folder in folders] == [False, False, True, True]


def test_a_write_in_progress_is_left_alone(tmp_path):
    path = tmp_path / "net.safetensors"
    with halfway_through_writing(path) as writer:
        write(path)
    assert writer.returncode == 0 and path.read_text() == "theirs"
    assert list(tmp_path.iterdir()) == [path]


def test_a_users_folder_of_a_like_name_is_left_alone(tmp_path):
    (folder := tmp_path / ".net.0.part").mkdir()
    (notes := tmp_path / "notes").write_text("held in trust")
    (folder / "lock").symlink_to(notes)
    write(tmp_path / "net")
    assert folder.is_dir() and notes.read_text() == "held in trust"


def test_writers_that_start_together_after_a_killed_one_all_finish(tmp_path):
    path = tmp_path / "net"
    kill_a_writer(path)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, [path] * 400))
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "ours"


def test_a_write_does_not_list_the_other_files(tmp_path, monkeypatch):
    listed = []
    for name, original in [("scandir", os.scandir), ("listdir", os.listdir)]:
        monkeypatch.setattr(os, name, lambda at, call=original: listed.append(at) or call(at))
    write(tmp_path / "net")
    assert listed and {tmp_path, str(tmp_path)}.isdisjoint(listed)
