"""An ONNX graph as it is put together: named values, operators and constants."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mlpcore
from mlpcore.extras import optional
from mlpcore.store import HostArrays

onnx = optional("onnx", "onnx")

OPSET = 20
_LATER_OPSET = {"RMSNormalization": 23}
_ML_DOMAIN, _ML_OPSET, _ML_OPERATORS = "ai.onnx.ml", 2, {"LabelEncoder"}
TEXT = "object"
"""The NumPy dtype that stands for ONNX's strings."""


def element_type(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Document:
    """Declare the inputs first: a name that is taken gets a suffix."""

    def __init__(self) -> None:
        self.constants: HostArrays = {}
        self.place = ""
        """The layer or step that is being written. Its values are named after it."""
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._operators: list[Any] = []
        self._taken: set[str] = set()
        self._uses: Counter[str] = Counter()
        self._positions: dict[tuple[int, ...], str] = {}
        self._made: set[str] = set()
        self._renamed: dict[str, str] = {}

    def _free(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._uses[wish] += 1
            name = f"{wish}_{self._uses[wish]}"
        self._taken.add(name)
        return name

    def input(self, name: str, dtype: Any, *widths: int) -> str:
        self._inputs.append(_declared(self._free(name), dtype, widths))
        return str(self._inputs[-1].name)

    def output(self, name: str, value: str, dtype: Any, *widths: int) -> None:
        if value not in self._made or value in self._renamed:
            value = self.add("Identity", value)
        self._renamed[value] = self._free(name)
        self._outputs.append(_declared(self._renamed[value], dtype, widths))

    def constant(self, value: NDArray[Any], name: str | None = None) -> str:
        name = self._free(name or f"{self.place}/constant")
        self.constants[name] = value
        return name

    def positions(self, *numbers: int) -> str:
        """A vector of axes, bounds or lengths."""
        if numbers not in self._positions:
            self._positions[numbers] = self.constant(np.array(numbers, np.int64))
        return self._positions[numbers]

    def add(self, op: str, *inputs: str, results: int = 1, **attributes: Any) -> str:
        """Append an operator, and give the name of its first result."""
        names = [self._free(f"{self.place}/{op}") for _ in range(results)]
        domain = _ML_DOMAIN if op in _ML_OPERATORS else None
        self._operators.append(
            onnx.helper.make_node(op, inputs, names, names[0], domain=domain, **attributes)
        )
        self._made.add(names[0])
        return names[0]

    def row_count(self) -> str:
        return self.add("Shape", self._inputs[0].name, end=1)

    def model(self, title: str) -> Any:
        """The `ModelProto`, still without its constants."""
        for operator in self._operators:
            for names in (operator.input, operator.output):
                names[:] = [self._renamed.get(name, name) for name in names]
        used = {operator.op_type for operator in self._operators}
        opsets = [onnx.helper.make_opsetid("", max(_LATER_OPSET.get(op, OPSET) for op in used))]
        if used & _ML_OPERATORS:
            opsets.append(onnx.helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))
        # With the oldest format that suffices, more runtimes can read it.
        return onnx.helper.make_model_gen_version(
            onnx.helper.make_graph(self._operators, title, self._inputs, self._outputs),
            opset_imports=opsets,
            producer_name="mlpcore",
            producer_version=mlpcore.__version__,
        )


def _declared(name: str, dtype: Any, widths: Sequence[int]) -> Any:
    return onnx.helper.make_tensor_value_info(name, element_type(dtype), ["rows", *widths])
