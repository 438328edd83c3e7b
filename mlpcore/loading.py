"""Building a saved model again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mlpcore import container, probes
from mlpcore.architecture import checked_input_width, record_layer
from mlpcore.container import Contents, PathLike
from mlpcore.ensemble import Ensemble, member_contents
from mlpcore.group import Group
from mlpcore.initial import DEEPEST_NESTING, MOST_LAYERS, check_size, layer_weights, leaves
from mlpcore.layers import (
    BUILT_IN,
    Activation,
    Embedding,
    Expression,
    Layer,
    Linear,
    Residual,
    checked_layers,
)
from mlpcore.names import choose, dtype_name
from mlpcore.network import MLP, Sequential
from mlpcore.placement import Placement
from mlpcore.randomness import generator
from mlpcore.store import HostArrays, grouped, weights_by_layer
from mlpcore.training.clock import Clock
from mlpcore.training.snapshot import Snapshot


class MissingCodeError(container.FileFormatError):
    """A file needs a user's function or layer that was not given."""


def load(
    path: PathLike, device: str = "auto", *, code: Any = (), compile: bool | str = "auto"
) -> Any:
    """What `save` wrote. `code` lists your own functions, layers or layer classes that it uses."""
    Placement.of(device, "full", compile)  # a wrong setting is no fault of the file
    candidates = code.values() if isinstance(code, Mapping) else code
    candidates = list(candidates) if isinstance(candidates, Iterable) else [candidates]
    contents = container.read(path)

    def restored(saved: Contents, code: list[Any]) -> Any:
        if saved.header["model"]["kind"] == "Ensemble":
            return Ensemble([restored(member, code) for member in member_contents(saved)])
        placement = Placement.of(device, saved.header["precision"], compile)
        snapshot = Snapshot.read(saved.section(), saved.header["training"])
        builder = _Builder(str(path), saved, snapshot.arrays, code, placement)
        model = builder.build(saved.header["model"])
        snapshot.restore(model._model)
        return model

    with container.reading(path):
        if (estimator := contents.header.get("estimator")) is None:
            return restored(contents, candidates)
        from mlpcore.estimators import files  # late, since it needs scikit-learn

        return files.load(estimator, device, lambda encoder: restored(contents, [encoder]))


@dataclass
class _Builder:
    path: str
    contents: Contents
    arrays: HostArrays
    code: list[Any]
    placement: Placement
    layers_left: int = 0

    def __post_init__(self) -> None:
        self._weights = weights_by_layer(self.arrays)
        self._sections = grouped(self.contents.tensors, ":")
        self._recognized: set[str] = set()

    def build(self, description: dict[str, Any], prefix: str = "") -> Any:
        if description["kind"] == "Group" and not prefix:
            networks = {n: self.build(each, f"{n}.") for n, each in description["networks"].items()}
            group = Group(**networks, **{n: self.arrays[n] for n in description["parameters"]})
            group._model.placement = self.placement
            return group.to(self.placement.device)
        kind = choose("model", description["kind"], {"MLP": MLP, "Sequential": Sequential})
        dtype = dtype_name(description["dtype"])
        self.layers_left = 2 * MOST_LAYERS  # Residuals count here too
        layers = self._layers(description["layers"], prefix, dtype)
        check_size(layers)
        weights = {}
        for position, layer in leaves(layers):
            if prefix + position in self._recognized:
                shapes = _shapes_of(self._weights.get(prefix + position, {}))
            else:
                shapes = _shapes(layer, dtype)
            for name, shape in shapes.items():
                weights[position + name] = found = self.arrays[key := prefix + position + name]
                wanted = "int64" if found.dtype.kind == "i" and name in layer.statistics else dtype
                if found.shape != shape or found.dtype != wanted:
                    raise ValueError(
                        f"{key!r} is {found.dtype}{list(found.shape)}, not {wanted}{list(shape)}"
                    )
        width, certain = checked_input_width(layers, description["n_in"])
        network: Sequential = object.__new__(kind)
        network._assemble(layers, weights, width, certain, dtype, self.placement, Clock(0))
        return network

    def _layers(self, descriptions: list[Any], prefix: str, dtype: str) -> tuple[Layer, ...]:
        self.layers_left -= len(descriptions)
        if prefix.count(".") > DEEPEST_NESTING + 1 or self.layers_left < 0:
            raise ValueError("its layers are too many, or nested too deep")
        layers: list[Layer] = []
        for position, description in enumerate(descriptions):
            settings, inner = dict(description), f"{prefix}{position}."
            kind = settings.pop("layer")
            if kind == "custom":
                layers.append(self._custom(settings, inner, dtype))
            elif kind == "Residual":
                layers.append(Residual(self._layers(settings["layers"], inner, dtype)))
            else:
                layers.append(choose("layer", kind, BUILT_IN)(**settings))
        return checked_layers(layers)

    def _custom(self, description: dict[str, Any], prefix: str, dtype: str) -> Layer:
        probe, weights = self._sections[f"probe {prefix}"], self._weights.get(prefix, {})
        width = probes.width(probe)
        for candidate in self.code:
            try:
                if isinstance(candidate, type) and issubclass(candidate, Layer):
                    # Its `init` is never called: the file's settings could ask for any size.
                    layer = candidate(**description.get("settings", {}))
                else:
                    layer = candidate if isinstance(candidate, Layer) else Activation(candidate)
                    if _shapes(layer, dtype) != _shapes_of(weights):
                        continue
                part = record_layer(layer, prefix, weights, width, dtype)
            except (TypeError, ValueError, LookupError):
                continue  # it is meant for another place in the model, or for none
            if probes.matches(part, weights, probe):
                self._recognized.add(prefix)
                return layer
        name = f"{description['name']!s:.80}"
        problem = "nothing in code= computes what it did" if self.code else "files hold no code"
        raise MissingCodeError(
            f"{self.path} uses your own {name} as layer {prefix[:-1]}, and {problem}: "
            f"pass the same code again, as in load(path, code=[{name}])"
        )


def _shapes(layer: Layer, dtype: str) -> dict[str, tuple[int, ...]]:
    """The shapes of a layer's weights. Large ones are not drawn: a file can claim any size."""
    if type(layer) is Linear:
        bias = {"bias": (layer.n_out,)} if layer.bias else {}
        return {"weight": (layer.n_out, layer.n_in), **bias}
    if type(layer) is Embedding:
        return {"weight": (layer.count, layer.size)}
    if type(layer) is Expression:
        return {name: tuple(shape) for name, shape in layer.shapes.items()}
    return _shapes_of(layer_weights(layer, generator(0, "weights"), dtype))


def _shapes_of(weights: HostArrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in weights.items()}
