"""How a PyTorch module's training differs from that of the network made from its eval mode."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from mlpcore.importing.torch_copies import copy_of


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
            self.names[function.__name__] += 1
            if not torch.is_grad_enabled():
                self.unrecorded.add(function.__name__)
        return result


def notes_on(module: Any, x: Any) -> list[str]:
    inference, training, notes = _Listing(), _Listing(), []
    for listing in inference, training:
        twin, given = copy_of(module, listing is training), x.clone()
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
