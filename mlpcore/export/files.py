"""Putting a document on disk, so that a crash leaves the old model or the new."""

import glob
import os
from pathlib import Path
from typing import Any

import numpy as np

from mlpcore.backends.atomic import replacing
from mlpcore.container import PathLike, destination
from mlpcore.export.document import TEXT, Document, element_type, onnx
from mlpcore.store import HostArrays

# One protocol buffer holds 2 GiB.
_MOST_INLINE_BYTES = 2_000_000_000
# Shape inference must see the small constants, and ONNX asks for offsets that can be mapped.
_LEAST_EXTERNAL_BYTES, _ALIGNMENT = 1024, 1 << 16
_TOKEN_BYTES = 4


def write(path: PathLike, document: Document, title: str) -> None:
    target = destination(path).resolve()
    model, constants = document.model(title), document.constants
    apart: HostArrays = {}
    if model.ByteSize() + sum(value.nbytes for value in constants.values()) > _MOST_INLINE_BYTES:
        apart = {
            name: value
            for name, value in constants.items()
            if value.nbytes >= _LEAST_EXTERNAL_BYTES and value.dtype != TEXT
        }
    for name, value in constants.items():
        if name not in apart:
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))

    # Two files cannot be replaced at once, so each export's data has a name of its own.
    pattern = f"{glob.escape(target.name)}.{'[0-9a-f]' * 2 * _TOKEN_BYTES}.data"
    earlier = list(target.parent.glob(pattern)) if apart or target.exists() else []
    with replacing(target) as temporary:
        if apart:
            data = target.with_name(f"{target.name}.{os.urandom(_TOKEN_BYTES).hex()}.data")
            with replacing(data) as temporary_data:
                model.graph.initializer.extend(_write_apart(temporary_data, data.name, apart))
                temporary.write_bytes(model.SerializeToString())
        else:
            temporary.write_bytes(model.SerializeToString())
    for outdated in earlier:
        outdated.unlink(missing_ok=True)


def _write_apart(path: Path, location: str, constants: HostArrays) -> list[Any]:
    """Write the values to `path`, and give tensors that look for them at `location`."""
    tensors = []
    with path.open("wb") as file:
        for name, value in constants.items():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            tensor = onnx.TensorProto(
                name=name,
                dims=value.shape,
                data_type=element_type(value.dtype),
                data_location=onnx.TensorProto.EXTERNAL,
            )
            entries = {"location": location, "offset": file.tell(), "length": value.nbytes}
            for key, entry in entries.items():
                tensor.external_data.add(key=key, value=str(entry))
            file.write(np.ascontiguousarray(value, value.dtype.newbyteorder("<")).data)
            tensors.append(tensor)
    return tensors
