"""Reads an ONNX file and its tensors, and trusts no size or path in it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpcore import container
from mlpcore.extras import optional
from mlpcore.importing.shapes import MOST_AXES
from mlpcore.importing.steps import Budget

LARGEST_FILE = 2**31 - 1  # which is protobuf's limit too
MOST_NODES, MOST_OPERANDS = 50_000, 150_000
# The numbers that a conversion may make: some for any file, and more for each byte of it.
_ALLOWANCE, _FOR_EACH_BYTE = 1 << 22, 4
_OLDEST_OPSET = 7
FLOATS = "FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16"
_WHOLE = "BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """16-bit floats as float32, and all else as it is."""
    return array.astype(np.float32) if "float16" in array.dtype.name else array


class OnnxFile:
    def __init__(self, path: container.PathLike) -> None:
        self.onnx, self.path = optional("onnx", "onnx"), Path(path)
        from google.protobuf.message import DecodeError

        size = self.path.stat().st_size
        with container.reading(path):
            if size > LARGEST_FILE or not self.path.is_file():
                raise ValueError("an ONNX model is a plain file of under 2 GiB")
            try:
                model = self.onnx.load_model_from_string(self.path.read_bytes())
            except DecodeError as error:
                raise ValueError(error) from None
            self.graph = model.graph
            versions = {each.domain or "ai.onnx": each.version for each in model.opset_import}
            if not (self.graph.input and self.graph.output and "ai.onnx" in versions):
                raise ValueError("it names no input, no output or no ONNX opset")
        self.opset: int = versions["ai.onnx"]
        newest = self.onnx.defs.onnx_opset_version()
        if not _OLDEST_OPSET <= self.opset <= newest:
            raise container.FileFormatError(
                f"{path} has opset {self.opset}, and those from {_OLDEST_OPSET} to {newest} can be "
                "read: export it again, or for a later one upgrade onnx"
            )
        nodes = self.graph.node
        if len(nodes) > MOST_NODES or sum(len(node.input) for node in nodes) > MOST_OPERANDS:
            raise container.FileFormatError(
                f"{path} has over {MOST_NODES:,} nodes, or over {MOST_OPERANDS:,} inputs to them"
            )
        self.budget = Budget(_ALLOWANCE + _FOR_EACH_BYTE * size)
        self._data_files: set[tuple[int, int]] = set()

    def type_name(self, code: int) -> str:
        return str(self.onnx.TensorProto.DataType.Name(code))

    def dtype(self, code: int) -> np.dtype[Any]:
        if (name := self.type_name(code)) not in (*FLOATS, *_WHOLE):
            raise ValueError(f"tensors of type {name} are not supported")
        dtype: np.dtype[Any] = self.onnx.helper.tensor_dtype_to_np_dtype(code)
        return dtype

    def array(self, tensor: Any) -> NDArray[Any]:
        dtype = self.dtype(tensor.data_type)
        with container.reading(self.path):
            try:
                array = self._stored(tensor, dtype)
            except (ValueError, OSError, RuntimeError) as error:
                raise ValueError(f"tensor {tensor.name!r:.80}: {error}") from None
        return widened(array)

    def _stored(self, tensor: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
        if len(tensor.dims) > MOST_AXES or min(tensor.dims, default=0) < 0:
            raise ValueError(f"its shape is negative, or has over {MOST_AXES} axes")
        count = math.prod(tensor.dims)
        if tensor.data_location == self.onnx.TensorProto.EXTERNAL:
            return self._external(tensor, dtype, count).reshape(tensor.dims)
        self.budget.spend(count)
        return np.asarray(self.onnx.numpy_helper.to_array(tensor))

    def _external(self, tensor: Any, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        # A model that is itself a link, as in a download cache, may keep its data at either end.
        folders = self.path.parent.resolve(), self.path.resolve().parent
        data = (folders[0] / location).resolve()
        if not any(data.is_relative_to(folder) for folder in folders):
            raise ValueError(f"its data, {location!r:.100}, lies outside the model's folder")
        if not data.is_file():
            raise ValueError(f"its data file {location!r:.100} is not beside the model")
        status, length = data.stat(), count * dtype.itemsize
        offset = int(entries.get("offset", 0))
        if int(entries.get("length", length)) != length:
            raise ValueError(f"its shape needs {length:,} bytes, not {entries['length']:.30}")
        if not 0 <= offset <= status.st_size - length:
            raise ValueError(f"its data does not lie within the {status.st_size:,} bytes of {data}")
        if (identity := (status.st_dev, status.st_ino)) not in self._data_files:
            self._data_files.add(identity)
            self.budget.left += _FOR_EACH_BYTE * status.st_size
        self.budget.spend(count)
        return np.fromfile(data, dtype, count, offset=offset)
