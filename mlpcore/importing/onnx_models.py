"""ONNX files: which input and output are meant, and the nodes that lead from one to the other."""

import inspect
from collections.abc import Callable
from typing import Any

from mlpcore import container
from mlpcore.importing import shapes
from mlpcore.importing.assembly import convert
from mlpcore.importing.builder import Builder
from mlpcore.importing.onnx_file import FLOATS, OnnxFile
from mlpcore.importing.onnx_operators import Operators
from mlpcore.importing.shapes import FREE, Shape, Tensor
from mlpcore.importing.steps import ConversionError, converting
from mlpcore.network import Sequential


def from_onnx(path: container.PathLike, *, output: str | None = None, **options: Any) -> Sequential:
    """The network in an ONNX file. Of several outputs, `output` names the one to take.

    `options` are keywords of `Sequential`, such as `dtype` and `device`.
    """
    file = OnnxFile(path)
    graph = _Graph(file, output)
    is_double = graph.input.type.tensor_type.elem_type == file.onnx.TensorProto.DOUBLE
    dtype = "float64" if is_double else "float32"
    return convert(graph.read, graph.input_shape(), dtype, file.budget, **options)


class _Graph:
    def __init__(self, file: OnnxFile, output: str | None) -> None:
        self.file, self.notes = file, list[str]()
        self.stored = {tensor.name: tensor for tensor in file.graph.initializer}
        self.arrays: dict[str, Any] = {}
        self.output = self._chosen_output(output)
        self.nodes: list[tuple[int, Any]] = []
        needed = {self.output}
        for index, node in reversed(list(enumerate(file.graph.node))):
            if not needed.isdisjoint(node.output):
                self.nodes.append((index, node))
                needed.update(name for name in node.input if name)
        self.nodes.reverse()
        free = [each for each in file.graph.input if each.name not in self.stored]
        used = [each for each in free if each.name in needed] or free
        if len(used) != 1:
            raise ConversionError(
                f"cannot convert a model with the inputs {[each.name for each in used]!s:.200}: "
                "a network takes one matrix, and all else must be stored in the file"
            )
        self.input = used[0]

    def _chosen_output(self, wanted: str | None) -> str:
        outputs = self.file.graph.output
        names = [each.name for each in outputs]
        if wanted in names or (wanted is None and len(names) == 1):
            return str(wanted or names[0])
        types = self.file.onnx.TensorProto
        labels = {
            each.name
            for each in outputs
            if each.type.tensor_type.elem_type in (types.INT64, types.INT32, types.STRING)
        }
        if wanted is not None or len(set(names) - labels) != 1:
            raise ConversionError(f"output= must name one of the model's outputs, {names!s:.200}")
        (scores,) = set(names) - labels
        self.notes.append(
            f"the network gives {scores!r}, and leaves out the labels {sorted(labels)}: "
            f"take them from its columns, and pass output={scores!r} to be spared this warning"
        )
        return str(scores)

    def input_shape(self) -> Shape:
        declared = self.input.type.tensor_type
        with converting(f"the input {self.input.name!r:.80}"):
            if not 0 < len(declared.shape.dim) <= shapes.MOST_AXES:
                raise ValueError(
                    f"it must be a tensor with a shape of 1 to {shapes.MOST_AXES} axes"
                )
            self.file.dtype(declared.elem_type)
            users = [node for _, node in self.nodes if self.input.name in node.input]
            is_cast = all(node.op_type in ("Cast", "Scaler") for node in users)
            if (kind := self.file.type_name(declared.elem_type)) not in FLOATS and not is_cast:
                raise ValueError(f"a network computes with floats, not {kind}")
        return tuple(
            min(n.dim_value, FREE) if n.dim_value > 0 else FREE for n in declared.shape.dim
        )

    def read(self, builder: Builder, x: Tensor) -> Any:
        builder.notes += self.notes
        operators, values = Operators(builder, self.file, x), {self.input.name: x}
        for index, node in self.nodes:
            label = f" ({node.name!r:.100})" if node.name else ""
            place = f"{node.op_type!s:.60} at node {index}{label}"
            with converting(builder.move_to(place)):
                operator = operators.find(node.domain, node.op_type)
                operands = [self._value(values, name) if name else None for name in node.input]
                attributes = self._attributes(node, operator, operands)
                if node.output[0] in values or node.output[0] in self.stored:
                    raise ValueError(f"it makes {node.output[0]!r:.80} a second time")
                values[node.output[0]] = operator(*operands, **attributes)
                # Further outputs, such as a norm's mean, fail only if they are used.
                values |= {name: place for name in node.output[1:] if name}
        with converting("the output"):
            return self._value(values, self.output)

    def _value(self, values: dict[str, Any], name: str) -> Any:
        if isinstance(place := values.get(name), str):
            raise ValueError(f"it needs {name!r:.80}, and only the first output of {place} is made")
        if name in values:
            return values[name]
        if name not in self.stored:
            raise ValueError(f"it needs {name!r:.80}, which is no weight and no earlier result")
        if name not in self.arrays:
            self.arrays[name] = self.file.array(self.stored[name])
        return self.arrays[name]

    def _attributes(
        self, node: Any, operator: Callable[..., Any], operands: list[Any]
    ) -> dict[str, Any]:
        """They must be ones that the operator understands, each of its declared type."""
        signature, attributes = inspect.signature(operator), {}
        for attribute in node.attribute:
            value = self.file.onnx.helper.get_attribute_value(attribute)
            parameter = signature.parameters.get(attribute.name)
            if parameter is None or parameter.kind != parameter.KEYWORD_ONLY:
                raise ValueError(f"its attribute {attribute.name!r:.60} is not supported")
            if parameter.annotation is not Any and type(value) is not parameter.annotation:
                raise ValueError(f"its attribute {attribute.name!r} has the wrong type")
            attributes[attribute.name] = value
        signature.bind(*operands, **attributes)
        return attributes
