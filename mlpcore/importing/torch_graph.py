"""Reads the torch.fx graph that `torch.export` records, node by node."""

import operator
import re
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from mlpcore.importing.builder import Builder
from mlpcore.importing.shapes import FREE, Count, Shape, Tensor
from mlpcore.importing.steps import ConversionError, Weight, converting
from mlpcore.importing.torch_operators import COMPARISONS, Operators

# A weight is still itself after these.
_REARRANGING = {"t", "numpy_T", "mT", "transpose", "permute", "to", "type_as", "contiguous"}
_REARRANGING |= {"view", "reshape", "unsqueeze", "squeeze", "expand", "expand_as"}
# These return their operand in eval mode, though their schemas do not say so.
_PASSING = {"dropout", "alpha_dropout", "type_as"}


@dataclass(frozen=True)
class _Constant:
    """A tensor that does not depend on the input."""

    tensor: Any
    weight: Weight
    parameters: frozenset[str] = frozenset()
    """The keys of those that it is made from."""
    is_computed: bool = False


def _constant(tensor: Any, key: str, parameters: frozenset[str], computed: bool) -> _Constant:
    array = tensor.detach().numpy()
    weight = Weight(array, key.rpartition(".")[2], learned=bool(parameters))
    return _Constant(tensor, weight, parameters, computed)


def _name(node: Any) -> str:
    return str(getattr(node.target, "overloadpacket", node.target).__name__)


@dataclass
class GraphReader:
    program: Any
    output: int
    """Which of the graph's flattened outputs to read."""
    dtype: str
    has_positions: bool

    def input_shape(self) -> Shape:
        """Its number of rows is open, unless the module fixed that by taking `len(x)`."""
        (name,) = self.program.graph_signature.user_inputs
        node = next(node for node in self.program.graph.nodes if node.name == name)
        return tuple(int(n) if is_concrete_int(n) else FREE for n in node.meta["val"].shape)

    def takes_any_row_count(self) -> bool:
        """Whether `forward` was recorded with no look at the number of rows."""
        bounds = [each.upper for each in self.program.range_constraints.values()]
        return self.input_shape()[0] == FREE and all(bound > 2**40 for bound in bounds)

    def __call__(self, builder: Builder, x: Tensor) -> Any:
        stored = self.program.state_dict | self.program.constants
        walk = _Walk(builder, Operators(builder, self.dtype, {}))
        nodes = list(self.program.graph.nodes)
        by_identity: dict[int, _Constant] = {}
        for spec, node in zip(self.program.graph_signature.input_specs, nodes, strict=False):
            if spec.target is None:
                walk.values[node] = x
                continue
            tensor, key = stored[spec.target], spec.target
            parameters = frozenset([key] if spec.kind.name == "PARAMETER" else [])
            found = by_identity.setdefault(id(tensor), _constant(tensor, key, parameters, False))
            walk.values[node] = found
            counter = stored.get(key.removesuffix("running_mean") + "num_batches_tracked")
            walk.operators.counters[found.weight] = None if counter is None else counter.numpy()
        for node in nodes:
            if node.op == "call_function":
                walk.visit(node, *self._place(node))
        with converting("the output"):
            return walk.read(nodes[-1].args[0][self.output])

    def _place(self, node: Any) -> tuple[str, int]:
        """The operation with its module and line, and its position in an nn.Sequential."""
        modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path]
        frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
        own = [f" ({file}:{line})" for file, line in frames if "/torch/" not in file]
        inside = f"module {modules[-1]!r}" if modules else "forward"
        is_direct = self.has_positions and modules and modules[0].isdigit()
        position = int(modules[0]) if is_direct else 0
        return f"{_name(node)} in {inside}{''.join(own[-1:])}", position


@dataclass
class _Walk:
    builder: Builder
    operators: Operators
    values: dict[Any, Any] = field(default_factory=dict)
    """For a node that cannot be converted, the error: it matters only if the output needs it."""
    sharing: dict[Any, list[Any]] = field(default_factory=dict)
    """The nodes whose results may lie in one piece of memory."""
    used: set[str] = field(default_factory=set)

    def read(self, node: Any) -> Any:
        value = self.values[node]
        if isinstance(value, ConversionError):
            raise value
        return value

    def visit(self, node: Any, place: str, position: int) -> None:
        self.builder.move_to(place, position)
        try:
            with converting(place):
                self.values[node] = self._result(node)
        except ConversionError as error:
            self.values[node] = error
        self._track_memory(node, place)

    def _track_memory(self, node: Any, place: str) -> None:
        """The graph shows a write in place to later uses of that tensor, but not of its views."""
        schema = getattr(node.target, "_schema", None)
        writes = schema is not None and schema.is_mutable
        may_pass = node.target is operator.getitem or _name(node) in _PASSING
        is_view = schema is not None and any(each.alias_info for each in schema.returns)
        if not node.all_input_nodes or not (writes or may_pass or is_view):
            return
        target = node.kwargs.get("out", node.all_input_nodes[0])
        group = self.sharing[node] = self.sharing.setdefault(target, [target])
        if writes and _name(node) != "detach_":
            if any(
                each.op == "placeholder" and isinstance(self.values[each], _Constant)
                for each in group
            ):
                raise ConversionError(f"cannot convert {place}: it changes the module's own state")
            error = ConversionError(
                f"cannot convert {place}: it writes to a view of a later operand"
            )
            self.values |= dict.fromkeys(group, error)
        group.append(node)

    def _result(self, node: Any) -> Any:
        if not isinstance(node.target, torch._ops.OpOverload):
            if node.target not in (operator.getitem, operator.mul):
                raise ValueError("this operation is not supported")
            return node.target(*torch.fx.node.map_arg(node.args, self.read))
        found = [self.read(each) for each in node.all_input_nodes]
        name = _name(node).removesuffix("_")
        if name.startswith("_assert"):
            return None
        if not any(isinstance(each, Tensor | Count) for each in found):
            return self._folded(node, name, [each for each in found if isinstance(each, _Constant)])
        operation = self.operators.find(name)
        result = node.meta["val"]
        if isinstance(result, torch.Tensor) and not (
            result.is_floating_point() or name in COMPARISONS
        ):
            raise ValueError(f"a network computes with floats, not {result.dtype}")
        operands, settings = torch.fx.node.map_arg((node.args, node.kwargs), self._operand)
        return operation(*operands, **settings)

    def _operand(self, node: Any) -> Any:
        value = self.read(node)
        if not isinstance(value, _Constant):
            return value
        place, keys = self.builder.place, ", ".join(sorted(value.parameters))
        if value.is_computed and keys:
            self.builder.notes.append(
                f"{place} computes a weight from {keys}: further training moves that weight freely"
            )
        elif not self.used.isdisjoint(value.parameters):
            self.builder.notes.append(
                f"{keys} is used more than once: further training moves each copy on its own"
            )
        self.used |= value.parameters
        return value.weight

    def _folded(self, node: Any, name: str, constants: list[_Constant]) -> Any:
        """An operation on weights alone is left to PyTorch."""
        if torch.Tag.nondeterministic_seeded in node.target.tags:
            raise ValueError("it is random at inference")

        def tensor_of(each: Any) -> Any:
            value = self.read(each)
            return value.tensor.clone() if isinstance(value, _Constant) else value

        operands, settings = torch.fx.node.map_arg((node.args, node.kwargs), tensor_of)
        result = node.target(*operands, **settings)
        parameters = frozenset[str]().union(*(each.parameters for each in constants))
        computed = name not in _REARRANGING or any(each.is_computed for each in constants)
        key = "weight" if parameters else "constant"
        if isinstance(result, list | tuple):
            return [_constant(each, key, parameters, computed) for each in result]
        return _constant(result, key, parameters, computed) if torch.is_tensor(result) else result
