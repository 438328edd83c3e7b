"""Compiled code on disk. A missing, damaged or read-only folder costs only time."""

import functools
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite

from mlpcore.backends.atomic import replacing
from mlpcore.backends.locks import fork_waits

LARGEST_BYTES = 256 << 20
_SUFFIX = ".code"


def folder() -> Path:
    if chosen := os.environ.get("MLPCORE_CACHE"):
        return Path(chosen)
    with fork_waits:
        import platformdirs

    return platformdirs.user_cache_path("mlpcore")


@functools.cache
def _compiler_version() -> bytes:
    """The compiler's own source, so that no edit or upgrade can find stale code."""
    digest = hashlib.sha256(llvmlite.__version__.encode())
    backends = Path(__file__).parent
    for path in sorted([*backends.glob("cpu/*.py"), *backends.glob("graph/**/*.py")]):
        digest.update(path.read_bytes())
    return digest.digest()


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, from the folder if it is there and whole."""
    name = hashlib.sha256(_compiler_version() + key.encode()).hexdigest()
    path = folder() / (name + _SUFFIX)

    def checksum(content: bytes) -> bytes:
        return hashlib.sha256(name.encode() + content).digest()

    with suppress(OSError):
        # Opening a pipe would wait for ever.
        if path.is_file() and path.stat().st_size <= LARGEST_BYTES:
            with path.open("rb") as file:
                stored, content = file.read(32), file.read()
                if stored == checksum(content) and _is_ours(os.fstat(file.fileno())):
                    return content
    content = build()
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path, durable=False) as temporary:
            temporary.write_bytes(checksum(content) + content)
            temporary.chmod(0o644)
        _trim(path.parent)
    return content


def _is_ours(status: os.stat_result) -> bool:
    """The file will be run, so in a shared folder another user's is not trusted."""
    return not hasattr(os, "geteuid") or status.st_uid in (0, os.geteuid())


def _trim(directory: Path) -> None:
    """Delete the oldest entries beyond the size limit."""
    entries = []
    for path in directory.glob("[0-9a-f]" * 64 + _SUFFIX):
        with suppress(FileNotFoundError):  # another process is trimming too
            entries.append((path.stat(), path))
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += max(status.st_size, LARGEST_BYTES // 2048)  # which also bounds their number
        if total > LARGEST_BYTES:
            path.unlink(missing_ok=True)
