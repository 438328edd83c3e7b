"""A classifier's `class_weight`, as a weight for each row."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mlpcore.estimators.tasks import Matrix
from mlpcore.names import choose, real_number
from mlpcore.training.weighting import class_table


def by_class(class_weight: Any, classes: list[Matrix], codes: Matrix, weights: Matrix) -> Matrix:
    """`weights` times that of each row's class, in every output."""
    choices = class_weight if isinstance(class_weight, list | tuple) else [class_weight]
    if isinstance(class_weight, str):
        choose("class_weight", class_weight, {"balanced": None})
        choices = [class_weight] * len(classes)
    if len(choices) != len(classes):
        raise ValueError(f"class_weight must list a dict for each of the {len(classes)} outputs")
    result = weights
    for choice, labels, own in zip(choices, classes, codes.T, strict=True):
        if choice == "balanced":
            each = class_table(choice, np.bincount(own, weights))
        else:
            each = _named(choice, labels.tolist())
        result = result * each[own]
    if not result.any():
        raise ValueError("with class_weight, every row's weight is zero")
    return result


def _named(given: Any, labels: list[Any]) -> Matrix:
    if not isinstance(given, Mapping):
        raise TypeError(f'class_weight must be "balanced" or a dict by label, not {given!r}')
    # A fold may lack a class that the dict names; but if a class lacks a weight too, it is a slip.
    if (unknown := [key for key in given if key not in labels]) and set(labels) - set(given):
        raise ValueError(f"class_weight names {unknown}, but the classes are {labels}")
    return np.array([real_number("each class_weight", given.get(label, 1)) for label in labels])
