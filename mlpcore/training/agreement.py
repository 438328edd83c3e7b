"""What ranks must have in common, and what they must know of each other, to train as one."""

import copy
from collections.abc import Callable
from dataclasses import replace

import mlpcore
from mlpcore.backends.cpu import host
from mlpcore.backends.dispatch import Place
from mlpcore.optimizers import LBFGS
from mlpcore.training.data import Dataset
from mlpcore.training.identity import described, digest, digest_of_graph
from mlpcore.training.options import Options
from mlpcore.training.problem import Problem
from mlpcore.training.recording import Task
from mlpcore.training.shards import Shards
from mlpcore.training.weighting import class_table

_SHORT = 12  # digits of a digest, which an error shows


def require_same_call(
    problem: Problem, options: Options, epochs: int, data: Dataset | None, held_out: Dataset | None
) -> None:
    if data is None:
        raise TypeError("comm= takes arrays, not an iterable: memory-map rows that do not fit")
    if isinstance(options.optimizer, LBFGS):
        raise TypeError("LBFGS runs in one process: leave out comm=, or choose another optimizer")
    model, class_weight = problem.model, problem.class_weight
    if problem.supervised and not isinstance(class_weight, str | None):
        class_weight = class_table(class_weight, problem.supervised.class_sizes(data)).tolist()
    problem.ranks.require_same(
        {
            "their release of mlpcore": mlpcore.__version__,
            "dtype": model.dtype,
            "the shapes of their weights": {p: store.shapes for p, store in model.stores.items()},
            "compile or precision": model.placement.compiled,
            "the weights to train": problem.learned,
            "optimizer": described(options.optimizer),
            "epochs": epochs,
            "batch_size": options.batch_size,
            "shuffle": bool(options.shuffle),
            "patience": options.patience,
            "class_weight": class_weight,
            "having a checkpoint": options.checkpoint is not None,
            "the columns and numbers of their data": _form(data),
            "validation": options.fraction or (held_out and _form(held_out)),
        }
    )


def _form(data: Dataset) -> list[str]:
    columns = [f"{c.label} of {c.values.shape[1]} {c.dtype}" for c in data.columns]
    return columns + [f"{name} = {number!r}" for name, number in data.numbers.items()]


def require_same_work(problem: Problem, task: Task, place: Place) -> None:
    """Each rank works out the update by itself, and must round as the others do."""
    graph = digest_of_graph(task.graph)[:_SHORT]
    device = "a GPU" if place.is_card else f"a CPU with {host.target().vector_bits}-bit vectors"
    problem.ranks.require_same(
        {
            "the layers, loss or objective, or a value that it captures": graph,
            "their kind of device, or MLPCORE_VECTOR_BITS": device,
        }
    )
    require_same_weights(problem, task)


def require_same_weights(problem: Problem, task: Task) -> None:
    arrays = [array for store in task.stores.values() for array in store.weights().values()]
    what = "their weights, which a callback, a schedule or a captured network must keep alike"
    problem.ranks.require_same({what: digest(*(a.tobytes() for a in arrays))[:_SHORT]})


def pooled(problem: Problem, data: Dataset, read: Callable[[Problem], Dataset]) -> Dataset:
    """`as_shard`, with "balanced" classes counted over all ranks. `read` gives the rows again."""
    if problem.supervised and isinstance(problem.class_weight, str):
        sizes = sum(problem.ranks.gather(problem.supervised.class_sizes(data)))
        weighted = copy.copy(problem)
        weighted.class_weight = class_table(problem.class_weight, sizes)
        data = read(weighted)
    return as_shard(problem, data)


def as_shard(problem: Problem, data: Dataset) -> Dataset:
    """This rank's rows, knowing how many the others have."""
    ranks = problem.ranks
    everyones = ranks.gather(data.lengths)
    shards = {
        axis: Shards(tuple(lengths[axis] for lengths in everyones), ranks.rank)
        for axis in data.lengths
    }
    return replace(data, shards=shards)
