"""Runs a function of `xp` on host arrays by way of a graph, compiled or interpreted."""

import numpy as np

from mlpcore.backends import dispatch, programs
from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph.nodes import Graph, Rows
from mlpcore.backends.graph.recorded import placeholder

ROWS = Rows()


def run_recorded(f, *batches, compiled=True, weights=(), place=dispatch.CPU):
    """`f(xp, *batches, *weights)`, which gives an array or a list. Only batches have open rows."""
    shapes = [(ROWS, *x.shape[1:]) for x in batches] + [w.shape for w in weights]
    arrays = {f"input {i}": x for i, x in enumerate([*batches, *weights])}
    given = [
        placeholder(name, shape, x.dtype.name)
        for (name, x), shape in zip(arrays.items(), shapes, strict=True)
    ]
    rows = len(batches[0])
    matrices = {
        name: place.put(np.ascontiguousarray(x).reshape(-1, each.node.width))
        for (name, x), each in zip(arrays.items(), given, strict=True)
    }
    returned = f(xp, *given)
    results = returned if isinstance(returned, list) else [returned]
    graph = Graph({f"output {i}": result.node for i, result in enumerate(results)})
    frame = programs.build(graph, place, compiled, frozenset()).bind(matrices, {ROWS: rows})
    frame.run()
    found = [
        dispatch.to_host(frame.arrays[name]).reshape(
            [rows if n == ROWS else n for n in result.shape]
        )
        for name, result in zip(graph, results, strict=True)
    ]
    return found if isinstance(returned, list) else found[0]
