"""The file: safetensors, with a versioned JSON header in its metadata. Reading runs no code."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from mlpcore import header as header_types
from mlpcore.backends.atomic import replacing
from mlpcore.store import HostArrays, grouped

FORMAT = 1
_LONGEST_HEADER = 16 << 20
PathLike = str | os.PathLike[str]


class FileFormatError(ValueError):
    """A file is damaged, or is not one that mlpcore saved."""


@dataclass
class Contents:
    header: dict[str, Any]
    tensors: HostArrays
    """The model's own under their keys, and others under "section:name"."""

    def add(self, section: str, arrays: HostArrays) -> None:
        self.tensors |= {f"{section}:{name}": array for name, array in arrays.items()}

    def section(self, section: str = "") -> HostArrays:
        return grouped(self.tensors, ":").get(section, {})


def destination(path: PathLike) -> Path:
    if not (folder := Path(path).parent).is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {folder}")
    return Path(path)


def write(path: PathLike, contents: Contents) -> None:
    tensors = {name: np.asarray(array, order="C") for name, array in contents.tensors.items()}
    text = json.dumps({"format": FORMAT, **contents.header})
    if len(text) > _LONGEST_HEADER:
        raise ValueError(
            "the model has too many layers, columns or categories to describe in a file: pickle it"
        )
    metadata = {"checksum": _checksum(text, tensors), "mlpcore": text}
    with replacing(destination(path)) as temporary:
        try:
            # Made here first, the file has the user's usual permissions to be given back.
            temporary.touch()
            mode = temporary.stat().st_mode
            save_file(tensors, temporary, metadata)
            temporary.chmod(mode)
            _sort_metadata(temporary)
        except SafetensorError as error:
            raise OSError(f"cannot save {path}: {error}") from None


def _checksum(text: str, tensors: HostArrays) -> str:
    total = zlib.crc32(text.encode())
    for name, array in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode(), total)
        total = zlib.crc32(array.data, total)
    return f"{total:08x}"


def _sort_metadata(path: Path) -> None:
    """safetensors shuffles those keys, and one model should always give the same bytes."""
    with path.open("r+b") as file:
        length = int.from_bytes(file.read(8), "little")
        index = json.loads(file.read(length))
        index["__metadata__"] = dict(sorted(index["__metadata__"].items()))
        file.seek(8)
        text = json.dumps(index, separators=(",", ":"), ensure_ascii=False)
        file.write(text.encode().ljust(length))


def read(path: PathLike) -> Contents:
    Path(path).open("rb").close()  # for the usual errors, which name the path
    with reading(path), safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if (text := metadata.get("mlpcore")) is None:
            raise FileFormatError(
                f"{path} is a safetensors file that mlpcore did not save, so it names no layers: "
                "build the network, and pass safetensors.numpy.load_file(path) to load_state_dict"
            )
        if len(text) > _LONGEST_HEADER:
            raise ValueError(f"its header is over {_LONGEST_HEADER:,} characters long")
        header = json.loads(text)
        if header["format"] != FORMAT:
            raise FileFormatError(
                f"{path} has format {header['format']!r:.20}, and this release of mlpcore reads "
                f"format {FORMAT}: upgrade mlpcore"
            )
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        # Release 0.1.0 wrote none.
        if "checksum" in metadata and metadata["checksum"] != _checksum(text, tensors):
            raise ValueError("its contents do not match their checksum")
        header_types.check(header)
        contents = Contents(header, tensors)
        if header.get("fit", {}).get("best"):
            _check_best(contents.section("best"), contents.section())
        return contents


def _check_best(best: HostArrays, last: HostArrays) -> None:
    """A checkpoint's best weights are used only when its run ends, which is late for an error."""
    for name in best.keys() | {key for key in last if "/" not in key}:
        if (best[name].shape, best[name].dtype) != (last[name].shape, last[name].dtype):
            raise ValueError(f"its best and its last {name!r} differ in shape or dtype")


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Whatever is wrong with a file's contents is reported as that."""
    try:
        yield
    except FileFormatError:
        raise
    except (
        SafetensorError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        cause = f"{error!s:.100} is missing" if isinstance(error, KeyError) else f"{error!s:.300}"
        raise FileFormatError(
            f"{path} is damaged, cut short or not a model file: {cause}"
        ) from error
