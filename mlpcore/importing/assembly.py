"""From steps to a network: built-in layers where there are any, and Expressions for the rest."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, takewhile
from typing import Any

from mlpcore.formulas import activations
from mlpcore.importing import shapes
from mlpcore.importing.builder import Builder
from mlpcore.importing.recognition import Recognizer, may_continue
from mlpcore.importing.shapes import Shape, Tensor
from mlpcore.importing.steps import Budget, ConversionError, Step, Weight, between, converting
from mlpcore.initial import DEEPEST_NESTING, MOST_LAYERS
from mlpcore.layers import (
    WIDEST,
    Activation,
    BatchNorm,
    Dropout,
    Expression,
    Layer,
    LayerNorm,
    Linear,
    Residual,
    RMSNorm,
)
from mlpcore.network import Sequential
from mlpcore.store import HostArrays

Reader = Callable[[Builder, Tensor], Any]
"""Does the source's operations on its input, and gives its output."""
Run = list[Step]
"""Steps that use only each other and the one value before them."""


def convert(
    read: Reader, shape: Shape, dtype: str, budget: Budget, /, **options: Any
) -> Sequential:
    """The network for a source whose input has this shape. `options` are those of Sequential."""
    builder, start, end = _read(read, shape, budget)
    items = _Chain(Recognizer(dtype, budget)).items(start, end)
    layers, weights = _laid_out(list(_one_for_each_module(items)), by_position=True)
    if len(layers) > MOST_LAYERS:
        raise ConversionError(f"cannot convert a model of over {MOST_LAYERS:,} layers")
    options.setdefault("dtype", dtype)
    network = Sequential(layers, n_in=start.width, **options)
    with converting("the weights"):
        network.load_state_dict(weights)
    for note in dict.fromkeys(builder.notes):
        warnings.warn(note, stacklevel=3)
    return network


def _read(read: Reader, shape: Shape, budget: Budget) -> tuple[Builder, Step, Step]:
    """A row is the input's last axis if that works; or else more axes, as behind a Flatten."""
    widths = [math.prod(shape[first:]) for first in range(len(shape) - 1, 0, -1)]
    widths = widths or [1 if math.prod(shape) > WIDEST else math.prod(shape)]
    failures: list[tuple[int, int, ConversionError]] = []
    for width in dict.fromkeys(width for width in widths if width <= WIDEST):
        builder, start = Builder(budget), Step("input", (), width)
        try:
            output = read(builder, Tensor(start, shape))
        except ConversionError as error:
            failures.append((builder.operations_read, len(failures), error))
            continue
        if not isinstance(output, Tensor):
            raise ConversionError("cannot convert a model whose output is not made from its input")
        return builder, start, output.step
    if not failures:
        raise ConversionError(
            f"cannot convert a model whose input has shape {shapes.shown(shape)}: "
            f"its last axis must have a fixed length, of at most {WIDEST:,}"
        )
    raise max(failures)[2]  # the reading that came furthest


@dataclass
class _Item:
    layer: Layer
    run: Run
    weights: HostArrays

    @property
    def position(self) -> int:
        return self.run[-1].position


def _one_for_each_module(items: Sequence[_Item]) -> Iterator[_Item]:
    """A module such as sin(30 x) must stay one layer, or the keys after it would change."""
    for position, group in groupby(items, lambda item: item.position):
        own = list(group)
        if len(own) > 1 and position < items[-1].position and not any(i.weights for i in own):
            own = [_expression([step for item in own for step in item.run])]
        yield from own


def _laid_out(items: Sequence[_Item], by_position: bool) -> tuple[list[Layer], HostArrays]:
    layers: list[Layer] = []
    weights: HostArrays = {}
    for item in items:
        # A Flatten or Identity takes a position, so that keys stay those of the nn.Sequential.
        while by_position and len(layers) < item.position:
            layers.append(Activation("identity"))
        weights |= {f"{len(layers)}.{name}": array for name, array in item.weights.items()}
        layers.append(item.layer)
    return layers or [Activation("identity")], weights


def _runs(start: Step, end: Step) -> Iterator[Run]:
    """The steps, cut wherever all that follows needs only one value."""
    steps = between(start, end)
    last_use = {source: index for index, step in enumerate(steps) for source in step.sources}
    run, needed_until = [], last_use.get(start, 0)
    for index, step in enumerate(steps):
        run.append(step)
        if needed_until <= index:
            yield run
            run = []
        needed_until = max(needed_until, last_use.get(step, 0))


@dataclass
class _Chain:
    recognizer: Recognizer
    depth: int = 0

    def items(self, start: Step, end: Step) -> list[_Item]:
        items: list[_Item] = []
        left_over: Run = []
        waiting = list(_runs(start, end))[::-1]
        while waiting:
            with converting(waiting[-1][-1].place):
                run, item = self._take(waiting)
            if left_over and (item or run[-1].position != left_over[-1].position):
                items.append(_expression(left_over))
                left_over = []
            if item:
                items.append(item)
            else:
                left_over += run
        return items + ([_expression(left_over)] if left_over else [])

    def _take(self, waiting: list[Run]) -> tuple[Run, _Item | None]:
        """Remove the next run, and those after it that belong to the same activation or norm."""
        run = waiting.pop()
        following = list(takewhile(partial(may_continue, run), waiting[:-4:-1]))
        for count in range(len(following), -1, -1):
            whole = [*run, *chain(*following[:count])]
            if step := self.recognizer.one_step(whole, run[0].sources[0]):
                del waiting[len(waiting) - count :]
                return whole, replace(_built_in(step) or _expression([step]), run=whole)
        return run, _built_in(run[0]) if len(run) == 1 else self._residual(run)

    def _residual(self, run: Run) -> _Item | None:
        start, last = run[0].sources[0], run[-1]
        branches = [source for source in last.sources if source is not start]
        if last.operation != "add" or len(last.sources) != 2 or len(branches) != 1:
            return None
        if branches[0].width != start.width:
            return None
        if self.depth >= DEEPEST_NESTING:
            raise ValueError(f"residual connections are nested more than {DEEPEST_NESTING} deep")
        inside = _Chain(self.recognizer, self.depth + 1).items(start, branches[0])
        layers, weights = _laid_out(inside, by_position=False)
        return _Item(Residual(layers), run, weights)


def _built_in(step: Step) -> _Item | None:
    """The layer that is just this step, and trains just what the source does."""
    layer: Layer
    match step.operation, step.operands[1:]:
        case name, () if name in activations.BY_NAME:
            layer = Activation(name)
        case "dropout", (float(p),):
            layer = Dropout(p)
        case "linear", (Weight(learned=True),) | (Weight(learned=True), Weight(learned=True)):
            layer = Linear(step.sources[0].width, step.width, bias=len(step.weights) == 2)
        case "layer_norm", (Weight(learned=True), Weight(learned=True), eps):
            layer = LayerNorm(step.width, eps)
        case "rms_norm", (Weight(learned=True), float(eps)):
            layer = RMSNorm(step.width, eps)
        case "batch_norm", (Weight(learned=True), Weight(learned=True), _, _, _, eps):
            layer = BatchNorm(step.width, eps)
        case _:
            return None
    step.require_finite()
    names = "weight", "bias", *layer.statistics
    arrays = (weight.array for weight in step.weights)
    return _Item(layer, [step], dict(zip(names, arrays, strict=False)))


def _expression(run: Run) -> _Item:
    for step in run:
        step.require_finite()
    start, seen = run[0].sources[0], Counter[str]()
    names: dict[Weight, str] = {}
    for weight in dict.fromkeys(weight for step in run for weight in step.weights):
        name = weight.name if weight.name.isidentifier() else "weight"
        seen[name] += 1
        names[weight] = name if seen[name] == 1 else f"_{seen[name]}_{name}"
    known: dict[object, Any] = {step: index for index, step in enumerate([start, *run])}
    known.update(names.items())
    with converting(run[-1].place):
        layer = Expression(
            name=", ".join(step.operation for step in run) if len(run) < 4 else "Expression",
            n_in=start.width,
            steps=[[step.operation, *(known.get(n, n) for n in step.operands)] for step in run],
            shapes={name: weight.array.shape for weight, name in names.items()},
            statistics=tuple(name for weight, name in names.items() if not weight.learned),
        )
    return _Item(layer, run, {name: weight.array for weight, name in names.items()})
