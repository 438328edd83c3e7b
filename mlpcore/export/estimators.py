"""A fitted estimator as ONNX: from raw columns to labels, probabilities, means and quantiles."""

from numbers import Real

import numpy as np

from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph.recorded import Recorded
from mlpcore.container import PathLike
from mlpcore.estimators.fitted import Fitted
from mlpcore.estimators.tasks import Classification, Matrix, Regression
from mlpcore.export import columns, files, networks
from mlpcore.export.document import TEXT
from mlpcore.export.lowering import Lowering


def write(fitted: Fitted, path: PathLike, title: str) -> None:
    lowering = Lowering()
    outputs = networks.applied(
        lowering, fitted.model, columns.prepared(lowering, fitted.preparation)
    )
    lowering.document.place = "predictions"
    if isinstance(fitted.task, Classification):
        _labels(lowering, fitted.task, outputs)
        _probabilities(lowering, fitted.task, outputs)
    else:
        outputs = xp.astype(outputs, xp.float64)
        means = lowering.name(fitted.task.means(outputs, xp).node)
        _by_target(lowering, "prediction", means, "float64", fitted.task.targets)
        if fitted.task.quantiles:
            _quantiles(lowering, fitted.task, outputs)
    files.write(path, lowering.document, title)


def _by_target(to: Lowering, name: str, value: str, dtype: str, targets: int, *more: int) -> None:
    """An output with its targets along the second axis, which a single target does without."""
    if targets == 1:
        to.document.output(name, to.add("Squeeze", value, to.document.positions(1)), dtype, *more)
    else:
        to.document.output(name, value, dtype, targets, *more)


def _labels(to: Lowering, task: Classification, logits: Recorded) -> None:
    labels = _as_tensor([label for classes in task.classes for label in _listed(classes)])
    starts = np.cumsum([0, *map(len, task.classes)])
    for own in np.split(labels, starts[1:-1]):
        if len(set(own.tolist())) < len(own):
            raise ValueError(f"ONNX needs labels of one type, and as text they repeat: {own}")
    codes = task.codes(logits, xp)
    places = codes + starts[:-1] if len(task.classes) > 1 else codes
    found = to.add("Gather", to.document.constant(labels, "classes"), places.node)
    _by_target(to, "label", found, labels.dtype.name, len(task.classes))


def _listed(classes: Matrix) -> list[object]:
    # As Python's own, dates in nanoseconds would turn into integers.
    return list(classes) if classes.dtype.kind in "mM" else list(classes.tolist())


def _as_tensor(labels: list[object]) -> Matrix:
    """Booleans, int64 or float64 where one of them holds every label exactly, and else text."""
    if all(isinstance(x, Real | np.bool_) and not isinstance(x, np.timedelta64) for x in labels):
        numbers = np.array(labels)
        if numbers.dtype != object and numbers.tolist() == labels:
            return numbers.astype(
                {"i": "int64", "f": "float64"}.get(numbers.dtype.kind, numbers.dtype)
            )
    return np.array([str(label) for label in labels], TEXT)


def _probabilities(to: Lowering, task: Classification, logits: Recorded) -> None:
    heads = task.probabilities(logits, xp)
    for position, head in enumerate(heads):
        name = "probabilities" if len(heads) == 1 else f"probabilities_{position}"
        to.document.output(name, to.name(head.node), "float64", head.node.width)


def _quantiles(to: Lowering, task: Regression, outputs: Recorded) -> None:
    count, positions = len(task.quantiles), to.document.positions
    shaped = to.add(
        "Reshape", task.unsorted_levels(outputs).node, positions(-1, count, task.targets)
    )
    by_target = to.add("Transpose", shaped, perm=(0, 2, 1))
    # One row more, since TopK ends the process in ONNX Runtime 1.30 if it has none.
    padded = to.add("Pad", by_target, positions(0, 0, 0, 1, 0, 0))
    rising = to.add("TopK", padded, positions(count), largest=0, results=2)
    rising = to.add("Slice", rising, positions(0), positions(-1))
    levels = to.add("Gather", rising, positions(*task.ranks.tolist()), axis=2)
    _by_target(to, "quantiles", levels, "float64", task.targets, count)
