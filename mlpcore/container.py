"""The file: safetensors, with a versioned JSON header in its metadata. Reading runs no code."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from mlpcore.backends.atomic import replacing
from mlpcore.store import HostArrays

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
        parted = ((name.rpartition(":"), array) for name, array in self.tensors.items())
        return {name: array for (within, _, name), array in parted if within == section}


def destination(path: PathLike) -> Path:
    if not (folder := Path(path).parent).is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {folder}")
    return Path(path)


def write(path: PathLike, contents: Contents) -> None:
    tensors = {name: np.asarray(array, order="C") for name, array in contents.tensors.items()}
    metadata = {"mlpcore": json.dumps({"format": FORMAT, **contents.header})}
    if len(metadata["mlpcore"]) > _LONGEST_HEADER:
        raise ValueError(
            "the model has too many layers, columns or categories to describe in a file: pickle it"
        )
    with replacing(destination(path)) as temporary:
        try:
            # Made here first, the file has the user's usual permissions to be given back.
            temporary.touch()
            mode = temporary.stat().st_mode
            save_file(tensors, temporary, metadata)
            temporary.chmod(mode)
        except SafetensorError as error:
            raise OSError(f"cannot save {path}: {error}") from None


def read(path: PathLike) -> Contents:
    Path(path).open("rb").close()  # for the usual errors, which name the path
    with reading(path), safe_open(path, "numpy") as file:
        text = (file.metadata() or {}).get("mlpcore")
        if text is None:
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
        return Contents(header, {name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118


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
        cause = f"{error} is missing" if isinstance(error, KeyError) else f"{error!s:.300}"
        raise FileFormatError(
            f"{path} is damaged, cut short or not a model file: {cause}"
        ) from error
