"""Runs a PyTorch module, always as a copy: to learn its input, and what it does in each mode."""

import copy
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from mlpcore.importing.steps import ConversionError

_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
# Recorded on fewer rows than it is compared on, so that a row count in its arithmetic shows.
_ROWS, _RECORDED_ROWS = 8, 3


class _Detaching(TorchFunctionMode):  # type: ignore[misc]
    """A module may keep a result from its last call, which deepcopy refuses unless detached."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))


class _Listing(TorchFunctionMode):  # type: ignore[misc]
    """Lists the calls that give floats."""

    def __init__(self) -> None:
        super().__init__()
        self.names = Counter[str]()
        self.unrecorded: set[str] = set()
        """Those that autograd does not see."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if torch.is_tensor(result) and result.is_floating_point():
            self.names[name := function.__name__] += 1
            self.unrecorded |= set() if torch.is_grad_enabled() else {name}
        return result


def copy_of(module: Any) -> Any:
    with _Detaching():
        return copy.deepcopy(module)


@contextmanager
def undisturbed() -> Iterator[None]:
    """The caller's modes do not reach inside, and the caller's random numbers are kept."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.autocast("cpu", enabled=False),
        torch.no_grad(),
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
        except Exception as error:  # the module's own code may raise anything
            failures.append(f" On shape {tuple(x.shape)} it raises {error!r:.300}.")
    raise ConversionError(
        f"cannot find an input that {type(module).__name__} takes.{''.join(failures[:1])} "
        "It must take one tensor of floats: give one example's shape as input_shape=."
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


def training_notes(module: Any, x: Any) -> list[str]:
    """Where it would train otherwise than the graph of its eval mode does."""
    inference, training, notes = _Listing(), _Listing(), []
    for listing in inference, training:
        twin, given = copy_of(module).train(listing is training), x.clone()
        with torch.enable_grad(), listing:
            twin(given)
    if names := (inference.names - training.names) + (training.names - inference.names):
        notes.append(
            f"in training mode the module differs in {', '.join(sorted(names))}: "
            "the network trains what it does in eval mode, with its dropout and BatchNorm"
        )
    if inference.unrecorded:
        notes.append(
            f"the module runs {', '.join(sorted(inference.unrecorded))} under no_grad, or with "
            "a backward of its own: further training follows the true gradients"
        )
    frozen = [key for key, each in module.named_parameters() if not each.requires_grad]
    if 0 < len(frozen) < len(list(module.parameters())):
        notes.append(
            f"{', '.join(frozen):.200} do not require gradients: here fit trains every weight, "
            "unless train= says otherwise"
        )
    return notes
