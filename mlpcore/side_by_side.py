"""Several networks of one shape as a single network, so that one call runs them all."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.backends.graph.nodes import substitute
from mlpcore.backends.graph.recorded import Recorded
from mlpcore.backends.locks import ForkSafeLock
from mlpcore.ids import check_ids
from mlpcore.inputs import as_rows, real_array
from mlpcore.layers import Layer, Weights
from mlpcore.network import Sequential


class _Members(Layer):
    def __init__(self, members: Sequence[Sequential], mean: bool) -> None:
        self.members, self.mean = members, mean
        self.keys = list(members[0]._store.shapes)

    def init(self, rng: np.random.Generator | None = None) -> Mapping[str, Any]:
        states = [member.state_dict() for member in self.members]
        return {
            f"w{position}_{index}": state[key]
            for position, state in enumerate(states)
            for index, key in enumerate(self.keys)
        }

    def forward(self, xp: Namespace, weights: Weights, h: Array) -> Array:
        graph, outputs = self.members[0]._architecture().forward, []
        dtypes = self.members[0]._store.dtypes
        for position in range(len(self.members)):
            own = {
                key: xp.astype(weights[f"w{position}_{index}"], dtypes[key]).node
                for index, key in enumerate(self.keys)
            }
            outputs.append(Recorded(substitute(graph, own | {"x": h.node})["y"]))
        return sum(outputs[1:], outputs[0]) / len(outputs) if self.mean else xp.concat(outputs, 1)


class SideBySide:
    """The mean of the members' outputs, or all of them in a row. It follows their changes."""

    def __init__(self, members: Sequence[Sequential], mean: bool) -> None:
        self._layer, self._stores = _Members(members, mean), [m._store for m in members]
        self._architecture = members[0]._architecture()
        self._embeds = self._architecture.parts[0].kind == "Embedding"
        self._lock = ForkSafeLock()
        self._versions: list[int] = []
        self._network: Sequential

    def __call__(self, x: Any) -> Array:
        if [store.version for store in self._stores] != self._versions:
            self._catch_up()
        if self._embeds:
            check_ids(self._architecture, as_rows(real_array(x, "x"), self._architecture.n_in))
        return self._network(x)

    def _catch_up(self) -> None:
        with self._lock:
            versions, first = [store.version for store in self._stores], self._layer.members[0]
            placement = first._model.placement
            if len({member._model.placement.precision for member in self._layer.members}) > 1:
                placement = replace(placement, precision="full")
            if self._versions and self._network._model.placement == placement:
                self._network.load_state_dict({f"0.{k}": v for k, v in self._layer.init().items()})
            else:
                self._network = Sequential(
                    [self._layer],
                    n_in=first.n_in,
                    dtype=first.dtype,
                    device=placement.device,
                    precision=placement.precision,
                    compile=placement.compile,
                )
            self._versions = versions
