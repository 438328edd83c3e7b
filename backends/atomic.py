"""Writing a file so that a reader, or a crash, finds the old content or the new."""

import glob
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_LOCK = "lock"


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A temporary path to write to, which then takes the place of `path`."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        kind = IsADirectoryError if path.is_dir() else OSError
        raise kind(f"cannot write {path}: it is a folder, pipe or device, not a file")
    with _scratch_folder(path) as folder:
        temporary = folder / "new"
        yield temporary
        if durable:
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(path, temporary)
        temporary.replace(path)


@contextmanager
def _scratch_folder(path: Path) -> Iterator[Path]:
    """A folder beside `path`, because safetensors makes temporary files of its own."""
    start = f".{path.name[:40]}."
    for left_over in path.parent.glob(f"{glob.escape(start)}{'[0-9a-f]' * 12}.part"):
        _remove_if_abandoned(left_over)
    folder = path.with_name(f"{start}{os.urandom(6).hex()}.part")
    folder.mkdir()
    try:
        with (folder / _LOCK).open("wb", buffering=0) as lock:
            with suppress(OSError):  # on a file system without locks, the file stays empty
                _hold(lock)
                lock.write(b"held")
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_if_abandoned(folder: Path) -> None:
    """A lock that was held and is free again belonged to a writer that was killed."""
    lock = folder / _LOCK
    with suppress(OSError):
        if not folder.is_symlink() and lock.stat().st_size:
            with lock.open("r+b") as file:
                _hold(file)
            lock.unlink()
            shutil.rmtree(folder)


def _hold(file: BinaryIO) -> None:
    """Lock it until it is closed, or raise. On Windows, being open keeps it from `unlink`."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
