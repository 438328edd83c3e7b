"""PyTorch modules: recorded by `torch.export` as a torch.fx graph, converted, and then compared."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlpcore.importing.assembly import convert
from mlpcore.importing.steps import Budget, ConversionError
from mlpcore.names import whole_number
from mlpcore.network import Sequential

# Far above rounding, even in a deep network, and far below what a wrong conversion gives.
_ALLOWED_DIFFERENCE = 1e-2


def from_torch(
    module: Any,
    *,
    input_shape: int | Sequence[int] | None = None,
    output: int | str | None = None,
    **options: Any,
) -> Sequential:
    """A module, as it is in eval mode, or a Stable-Baselines3 policy. It is left unchanged.

    `input_shape` is one example's, needed only where the weights do not tell it. `output` picks
    from a tuple or dict of results. `options` are keywords of `Sequential`, such as `dtype`.
    """
    import torch

    from mlpcore.importing import policies, torch_copies, torch_training
    from mlpcore.importing.torch_graph import GraphReader

    if policies.is_policy(module):
        module = policies.Actor(module)
        input_shape = module.input_shape
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise TypeError(
            f"from_torch takes a torch.nn.Module, not {type(module).__name__}: load a state_dict "
            "into its module first, and export TorchScript to ONNX for from_onnx"
        )
    if input_shape is not None:
        sizes = np.atleast_1d(input_shape).tolist()
        input_shape = [whole_number("each of input_shape", size) for size in sizes]
    torch_copies.refuse_hooks(module)
    is_double = any(each.dtype == torch.float64 for each in module.parameters())
    dtype = "float64" if is_double else "float32"
    with torch_copies.undisturbed():
        twin = torch_copies.copy_of(module)
        twin.to("cpu", getattr(torch, dtype))
        with torch_copies.Protecting(module):
            x = torch_copies.example_input(twin, input_shape, getattr(torch, dtype))
        index, _ = torch_copies.chosen_output(twin(x.clone()), output)
        # Only a flat nn.Sequential has keys of the form that a network has.
        is_flat = type(module).forward is torch.nn.Sequential.forward and not any(
            isinstance(each, torch.nn.Sequential) for each in module.children()
        )
        reader = GraphReader(torch_copies.recorded(twin, x), index, dtype, is_flat)
        network = convert(reader, reader.input_shape(), dtype, Budget(), **options)
        many = not reader.takes_any_row_count()
        _compare(network, *torch_copies.answers(twin, x, output, many))
        for note in torch_training.notes_on(twin, x):
            warnings.warn(note, stacklevel=2)
    return network


def _compare(network: Sequential, x: Any, expected: Any) -> None:
    """The last guard against whatever the graph does not show."""
    with np.errstate(all="ignore"):
        found = network.eager(x.reshape(-1, network.n_in)).ravel()
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    allowed = _ALLOWED_DIFFERENCE * size + 1e-6
    if found.size != expected.size or not np.allclose(found, expected, 0, allowed, equal_nan=True):
        raise ConversionError(
            "the converted network does not give the module's answers on random rows: "
            "the module may be random, keep a state, or depend on the number of rows"
        )
