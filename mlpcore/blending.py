"""Moving one model's weights toward another's, in place, as target networks do at every step."""

import numpy as np

from mlpcore.backends import programs
from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph.nodes import Graph
from mlpcore.backends.graph.recorded import placeholder
from mlpcore.names import real_number
from mlpcore.store import Store
from mlpcore.training.model import Model


def blend(model: Model, other: Model, tau: float) -> None:
    if real_number("tau", tau) > 1:
        raise ValueError(f"tau must be from 0 to 1, not {tau}")
    if _layout(model) != _layout(other):
        found = _difference(model, other)
        raise ValueError(f"blend needs two models with the same keys, shapes and dtype{found}")
    for prefix, store in model.stores.items():
        source = other.stores[prefix]
        if store.shapes and source is not store:
            first, second = sorted((store, source), key=id)
            with first.lock, second.lock:
                _blend_store(model, store, source, tau)


def _layout(model: Model) -> dict[str, object]:
    return {prefix: (store.shapes, store.dtypes) for prefix, store in model.stores.items()}


def _difference(*models: Model) -> str:
    ours, theirs = (
        {
            prefix + key: f"{store.dtypes[key]}{list(shape)}"
            for prefix, store in model.stores.items()
            for key, shape in store.shapes.items()
        }
        for model in models
    )
    for key in ours | theirs:
        if (here := ours.get(key, "absent")) != (there := theirs.get(key, "absent")):
            return f": {key!r} is {here} here, and {there} in the other"
    return ", in networks of the same names"


def _blend_store(model: Model, store: Store, source: Store, tau: float) -> None:
    if averaging := [name for key in store.optimizers for name in store.averaging_of(key)]:
        store.replace({}, averaging)
    place = store.home.place
    theirs = source.at(place)

    def build() -> programs.Program:
        share, graph = placeholder("/tau", (1, 1), model.dtype), Graph()
        for key, dtype in store.dtypes.items():
            old, new = (
                placeholder(p + key, store.home.arrays[key].shape, dtype) for p in ("", "/")
            )
            mixed = xp.where(share == 1, new, old + share * (new - old))
            graph[key] = (xp.maximum(old, new) if dtype == "int64" else mixed).node
        state = frozenset(graph.inputs().keys() - {"/tau"})
        return programs.build(graph, place, model.placement.compiled, state, frozenset(graph))

    def bind() -> programs.Frame:
        arrays = store.home.arrays | {f"/{key}": theirs.arrays[key] for key in store.shapes}
        arrays["/tau"] = place.put(np.zeros((1, 1), model.dtype))
        return model.remembered(("blend", store, place.key), build).bind(arrays, {})

    frame = store.home.bound("blend", bind, valid_for=theirs)
    with place.current():
        frame.arrays["/tau"][...] = float(tau)
    store.changed()
    frame.run()
