"""Networks and ensembles as ONNX."""

from collections.abc import Iterable

import numpy as np

from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, substitute
from mlpcore.backends.graph.recorded import Recorded
from mlpcore.container import PathLike
from mlpcore.ensemble import Ensemble
from mlpcore.export import files
from mlpcore.export.lowering import Lowering
from mlpcore.export.operators import operator
from mlpcore.network import Sequential
from mlpcore.store import HostArrays


def write(model: Sequential | Ensemble, path: PathLike, literal: bool) -> None:
    first = model[0] if isinstance(model, Ensemble) else model
    lowering, dtype = Lowering(literal), first.dtype.name
    x = lowering.given(lowering.document.input("input", dtype, first.n_in), first.n_in, dtype)
    y = lowering.name(applied(lowering, model, x).node)
    lowering.document.output("output", y, dtype, first.n_out)
    files.write(path, lowering.document, type(model).__name__)


def applied(lowering: Lowering, model: Sequential | Ensemble, x: Recorded) -> Recorded:
    """Write the model's layers, and give its output for `x`."""
    if isinstance(model, Sequential):
        return _layers(lowering, model, x, "")
    outputs = [_layers(lowering, net, x, _scope(i)) for i, net in enumerate(model)]
    lowering.document.place = "mean"
    return operator("Sum", *outputs) / len(outputs)


def _scope(member: int) -> str:
    return f"member{member}."


def _layers(lowering: Lowering, network: Sequential, x: Recorded, scope: str) -> Recorded:
    architecture = network._architecture()
    weights = {key: np.atleast_2d(value) for key, value in network.state_dict().items()}
    outputs = architecture.apply(x.node, scope=scope).outputs
    shared = {
        scope + key: prim.input_(_scope(0) + key, weights[key].shape, weights[key].dtype.name)
        for key in _as_in_first_member(lowering.weights, weights, network._store.statistics)
    }
    graph = substitute(Graph({str(i): output for i, output in enumerate(outputs)}), shared)
    lowering.weights |= {scope + key: value for key, value in weights.items()}
    for part, output in zip(architecture.parts, graph.values(), strict=True):
        lowering.document.place = scope + part.prefix + part.name
        lowering.name(output)
    return Recorded(output)


def _as_in_first_member(written: HostArrays, own: HostArrays, keys: Iterable[str]) -> list[str]:
    """An estimator's members encode their columns alike, and that work need be done only once."""
    first = _scope(0)
    return [k for k in keys if first + k in written and np.array_equal(written[first + k], own[k])]
