"""Writing a file so that a reader, or a crash, finds the old content or the new."""

import itertools
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_LOCK, _IN_USE = "lock", b"held"
_LONGEST_GAP = 8  # among the names of scratch folders, left by writers that have finished
_OLD_SECONDS = 3600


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
    _clear_left_overs(path)
    folder = _new_folder(path)
    try:
        with (folder / _LOCK).open("wb", buffering=0) as lock:
            with suppress(OSError):  # on a file system without locks, the file stays empty
                _hold(lock)
                lock.write(_IN_USE)
            try:
                yield folder
            finally:
                lock.truncate(0)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _scratch_names(path: Path) -> Iterator[Path]:
    """A fixed series: with random names, finding what was left would mean listing all files."""
    return (path.with_name(f".{path.name[:40]}.{number}.part") for number in itertools.count())


def _new_folder(path: Path) -> Path:
    names = _scratch_names(path)
    while True:
        with suppress(FileExistsError):
            (folder := next(names)).mkdir()
            return folder


def _clear_left_overs(path: Path) -> None:
    names, missing = _scratch_names(path), 0
    while missing < _LONGEST_GAP:
        missing += 1
        if (folder := next(names)).is_dir() and not folder.is_symlink():
            missing = 0
            _remove_if_abandoned(folder)
            _remove_if_empty_and_old(folder)


def _remove_if_abandoned(folder: Path) -> None:
    """A lock that is free but says that it is in use belonged to a writer that was killed.

    Only the process that empties it removes the folder, since the name is soon taken again.
    """
    lock = folder / _LOCK
    with suppress(OSError):
        with lock.open("r+b") as file:
            _hold(file)
            if file.read(len(_IN_USE) + 1) != _IN_USE:
                return
            file.truncate(0)
        lock.unlink()
        shutil.rmtree(folder)


def _remove_if_empty_and_old(folder: Path) -> None:
    """Its writer was stopped before it took the lock, or after it let go."""
    with suppress(OSError):
        if time.time() - folder.stat().st_mtime > _OLD_SECONDS:
            if (lock := folder / _LOCK).exists() and not lock.stat().st_size:
                lock.unlink()
            folder.rmdir()


def _hold(file: BinaryIO) -> None:
    """Lock it until it is closed, or raise. On Windows, being open keeps it from `unlink`."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
