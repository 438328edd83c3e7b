"""Runs a PyTorch module, always as a copy: to learn its input, its answers and its graph."""

import copy
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from mlpcore.importing.steps import ConversionError, converting

_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
# Recorded on fewer rows than it is compared on, so that a row count in its arithmetic shows.
_ROWS, _RECORDED_ROWS = 8, 3
_MANY_ROWS, _MANY_NUMBERS = 5000, 1 << 24


class _Detaching(TorchFunctionMode):  # type: ignore[misc]
    """A module may keep a result from its last call, which deepcopy refuses unless detached."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))


class Protecting(TorchFunctionMode):  # type: ignore[misc]
    """A copy shares its closures with the source, and through them could use or change that."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        named = [*source.named_parameters(), *source.named_buffers()]
        self.keys = {id(tensor): key for key, tensor in named}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        for operand in torch.utils._pytree.tree_leaves((args, kwargs)):
            if id(operand) in self.keys:
                raise ConversionError(
                    f"cannot convert the use of {self.keys[id(operand)]!r} by a lambda, closure or "
                    "global name, which a copy of the module cannot follow: use it in a method"
                )
        return function(*args, **(kwargs or {}))


def copy_of(module: Any, training: bool = False) -> Any:
    with converting("a module that copy.deepcopy refuses"), _Detaching():
        twin = copy.deepcopy(module)
    for each in twin.modules():
        if isinstance(each, torch.nn.DataParallel):
            each.device_ids = []  # as on a machine with no card, where it just calls its module
    # Not chained: an override of `train` often forgets to return the module.
    twin.train(training)
    return twin


@contextmanager
def undisturbed() -> Iterator[None]:
    """The caller's modes do not reach inside, and the caller's random numbers are kept."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.autocast("cpu", enabled=False),
        torch.no_grad(),
        torch.compiler.set_stance("force_eager"),
    ):
        torch.default_generator.manual_seed(0)
        yield


def refuse_hooks(module: Any) -> None:
    """A hook is there for its side effects. PyTorch's own only compute a weight."""
    for path, each in module.named_modules():
        for kind in _HOOKS:
            for hook in getattr(each, kind).values():
                if not type(hook).__module__.startswith("torch.nn.utils"):
                    place = f"module {path!r}" if path else "the module"
                    name = kind.strip("_").replace("_", " ").removesuffix("s")
                    raise ConversionError(f"cannot convert the {name} on {place}: remove it first")


def example_input(module: Any, shape: Sequence[int] | None, dtype: Any) -> Any:
    """Random rows that it takes: of `shape`, or else as wide as one of its weights suggests."""
    tensors = [each for each in module.state_dict().values() if torch.is_tensor(each) and each.ndim]
    matrices_first = sorted(tensors, key=lambda each: each.ndim != 2)
    widths = dict.fromkeys(each.shape[axis] for axis in (-1, 0) for each in matrices_first)
    failures = []
    for candidate in [shape] if shape is not None else [(width,) for width in widths]:
        x = torch.randn(_ROWS, *candidate, dtype=dtype)
        try:
            module(x.clone())
            return x
        except ConversionError:
            raise
        except Exception as error:  # the module's own code may raise anything
            failures.append(f" On shape {tuple(x.shape)} it raises {error!r:.300}.")
    tables = [path for path, each in module.named_modules() if isinstance(each, torch.nn.Embedding)]
    ids = f", and no ids for the Embedding {tables[0]!r}" if tables else ""
    raise ConversionError(
        f"cannot find an input that {type(module).__name__} takes.{''.join(failures[:1])} "
        f"It must take one tensor of floats{ids}. "
        "If it does, give one example's shape as input_shape=."
    )


def chosen_output(result: Any, output: int | str | None) -> tuple[int, Any]:
    """The wanted tensor, and its place among all that the module returns."""
    if torch.is_tensor(result) and output is None:
        return 0, result
    choices = dict(enumerate(result)) if isinstance(result, list | tuple) else result
    if not isinstance(choices, dict):
        raise ConversionError(
            f"the module returns a {type(result).__name__}: "
            "it must be a tensor, or a tuple or dict to pick one from with output="
        )
    keys = [key for key, each in choices.items() if torch.is_tensor(each)]
    if output is None and len(choices) == len(keys) == 1:
        output = keys[0]
    if output not in keys:
        raise ConversionError(f"output= must pick one of the module's outputs, {keys}")
    leaves = torch.utils._pytree.tree_leaves(result)
    return [each is choices[output] for each in leaves].index(True), choices[output]


def answers(module: Any, x: Any, output: int | str | None, many: bool) -> tuple[Any, Any]:
    """Inputs and outputs, flat: for `x`, for one row alone, and perhaps for `many` rows.

    A module may have another path for those, which its recording does not show.
    """

    def pair(rows: Any) -> tuple[Any, Any]:
        return rows.flatten(), chosen_output(module(rows.clone()), output)[1].flatten().double()

    pairs, most = [pair(x)], min(_MANY_ROWS, _MANY_NUMBERS // x[0].numel())
    for count in (1, most) if many else (1,):
        with suppress(Exception):  # where the module has no answer, none can be contradicted
            pairs.append(pair(torch.randn(count, *x.shape[1:], dtype=x.dtype)))
    inputs, outputs = zip(*pairs, strict=True)
    return torch.cat(inputs).numpy(), torch.cat(outputs).numpy()


def recorded(module: Any, x: Any) -> Any:
    shapes = torch.export.ShapesCollection()
    shapes[given := x[:_RECORDED_ROWS].clone()] = {0: torch.export.Dim.AUTO}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of attributes that the copy sets on itself
            return torch.export.export(module, (given,), dynamic_shapes=shapes, strict=False)
    except Exception as error:  # the module's own code may raise anything
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames[1:] if "/torch/" not in frame.filename]
        place = f"`{own[-1].line}` ({own[-1].filename}:{own[-1].lineno})" if own else "forward"
        cause = str(error).strip().partition("\n")[0]
        raise ConversionError(
            f"cannot convert {place}: PyTorch cannot record it, as when Python code looks at "
            f"a tensor's values ({cause:.200})"
        ) from error
