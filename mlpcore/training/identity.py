"""What must be the same for a checkpoint to belong to a call of `fit`."""

import hashlib
from typing import Any

import numpy as np

from mlpcore import schedules
from mlpcore.backends.graph.nodes import Graph
from mlpcore.container import Contents
from mlpcore.optimizers import LBFGS, Optimizer
from mlpcore.store import HostArrays
from mlpcore.training.data import Dataset
from mlpcore.training.options import Options
from mlpcore.training.problem import Problem
from mlpcore.training.snapshot import Snapshot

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
        self.model, ranks = problem.model, problem.ranks

        def fingerprint(rows: Dataset | None) -> str | None:
            return None if rows is None else " ".join(ranks.gather(rows.fingerprint()))

        if data is None:
            loss = _loss_without_data(problem)
        else:
            loss = digest_of_graph(problem.task(data).graph)
        batching = options.batch_size, bool(options.shuffle), options.patience
        self.facts = {
            "network": contents.header["model"],
            "optimizer": described(options.optimizer),
            "number of ranks": ranks.size if ranks.size > 1 else None,
            "data set": fingerprint(data),
            "validation set": options.fraction or fingerprint(held_out),
            "choice of weights to train": list(problem.learned),
            "batch_size, shuffle or patience": repr(batching),
            "loss, layer code or release of mlpcore": loss,
        }
        self.weights = self._digest_of(contents.tensors)
        self.origin = {
            "seed": None if chosen_seed == GIVEN_WEIGHTS else chosen_seed,
            # Without a seed, a script draws other weights each time that it is started.
            "set of starting weights": None if chosen_seed is None else self.weights,
        }

    def written(self) -> dict[str, Any]:
        return {"facts": self.facts, "origin": self.origin}

    def difference(self, written: dict[str, Any], held: list[Snapshot]) -> str | None:
        """The first thing in which the run of a checkpoint, with these weights, is another."""
        # The network that made the checkpoint, or one loaded from it, has left its origin behind.
        was_interrupted = self.model.interruption == (written["origin"], self.weights)
        is_descendant = was_interrupted or any(
            each.clock.seed == self.model.clock.seed
            and self._digest_of(each.arrays) == self.weights
            for each in held
        )
        own = self.facts if is_descendant else self.facts | self.origin
        theirs = written["facts"] | written["origin"]
        return next((name for name, value in own.items() if theirs.get(name) != value), None)

    def adopt(self, written: dict[str, Any]) -> None:
        self.origin = written["origin"]

    def note_interruption(self) -> None:
        """The model is ahead of the file, and must still be known as this run's."""
        weights = Snapshot.of(self.model, training_state=False).arrays
        self.model.interruption = self.origin, self._digest_of(weights)

    def _digest_of(self, arrays: HostArrays) -> str:
        """Of all the model's weights, frozen ones too. Another network's may lack some."""
        keys = [p + key for p, store in self.model.stores.items() for key in store.shapes]
        return digest(*(arrays[key].tobytes() for key in sorted(keys) if key in arrays))


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


def digest_of_graph(graph: Graph) -> str:
    return digest(repr(graph.listing()).encode())


def _loss_without_data(problem: Problem) -> str | None:
    """A built-in loss with its settings. An iterable shows no data to record a loss on."""
    if problem.supervised is None or problem.supervised.name is None:
        return None
    keywords = getattr(problem.supervised.function, "keywords", {})
    settings = keywords | {"class_weight": problem.class_weight}
    plain = {name: np.asarray(value).tolist() for name, value in sorted(settings.items())}
    return f"{problem.supervised.name} {plain}"


def described(optimizer: Optimizer | LBFGS) -> str:
    assert isinstance(optimizer, Optimizer)
    lr = optimizer.lr
    rate = (schedules.identity(lr), schedules.rates(lr, 0, 2).tolist()) if callable(lr) else None
    settings = {name: float(value) for name, value in optimizer.settings.items()}
    return repr((type(optimizer).__name__, rate, settings, optimizer.variant))
