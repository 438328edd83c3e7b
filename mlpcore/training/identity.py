"""What must be the same for a checkpoint to belong to a call of `fit`."""

import hashlib
from typing import Any

from mlpcore import schedules
from mlpcore.container import Contents
from mlpcore.optimizers import LBFGS, Optimizer
from mlpcore.training.data import Dataset
from mlpcore.training.options import Options
from mlpcore.training.problem import Problem

GIVEN_WEIGHTS = -1
"""In place of a chosen seed: the first weights came from a file or a dict."""


class Identity:
    """The keys of `facts` and `origin` complete the sentence "it was made with another ..."."""

    def __init__(
        self,
        problem: Problem,
        options: Options,
        data: Dataset | None,
        held_out: Dataset | None,
        contents: Contents,
        chosen_seed: int | None,
    ) -> None:
        self.clock = problem.model.clock
        if data is None:
            loss = problem.supervised and problem.supervised.name
        else:
            loss = _digest(repr(problem.task(data).graph.listing()).encode())
        batching = options.batch_size, bool(options.shuffle), options.patience
        self.facts = {
            "network": contents.header["model"],
            "optimizer": _described(options.optimizer),
            "data set": data and data.fingerprint(),
            "validation set": options.fraction or (held_out and held_out.fingerprint()),
            "choice of weights to train": list(problem.learned),
            "batch_size, shuffle or patience": repr(batching),
            "loss, layer code or release of mlpcore": loss,
        }
        # Without a seed, a script draws other weights each time that it is started.
        weights = sorted(problem.learned) if chosen_seed is not None else []
        self.origin = {
            "seed": None if chosen_seed == GIVEN_WEIGHTS else chosen_seed,
            "set of starting weights": _digest(*(contents.tensors[k].tobytes() for k in weights)),
        }
        self.first_step = self.clock.step

    def written(self) -> dict[str, Any]:
        return {"facts": self.facts, "origin": self.origin, "first step": self.first_step}

    def difference(self, written: dict[str, Any], seed: int) -> str | None:
        """The first thing in which the run of a checkpoint, which had this seed, is another."""
        # The network that made the checkpoint, or one loaded from it, has left its origin behind.
        is_descendant = seed == self.clock.seed and self.clock.step > written["first step"]
        own = self.facts if is_descendant else self.facts | self.origin
        theirs = written["facts"] | written["origin"]
        return next((name for name, value in own.items() if theirs.get(name) != value), None)

    def adopt(self, written: dict[str, Any]) -> None:
        self.origin, self.first_step = written["origin"], written["first step"]


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _described(optimizer: Optimizer | LBFGS) -> str:
    assert isinstance(optimizer, Optimizer)
    lr = optimizer.lr
    rate = (schedules.identity(lr), schedules.rates(lr, 0, 2).tolist()) if callable(lr) else None
    settings = {name: float(value) for name, value in optimizer.settings.items()}
    return repr((type(optimizer).__name__, rate, settings, getattr(optimizer, "nesterov", None)))
