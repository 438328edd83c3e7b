"""A classifier's labels as JSON, from which they come back in their own dtype."""

import re
from typing import Any

import numpy as np

from mlpcore.estimators.cells import Values

_MOST_LABEL_CHARACTERS = 1 << 24
_LABEL_DTYPE = re.compile(r"[UT]|\|O|[<>|][biufmM][0-9]{1,2}(\[\w+\])?")


def to_json(classes: list[Values]) -> list[dict[str, Any]]:
    """`classes` has the labels of each head."""
    heads = list(map(_head_to_json, classes))
    _check_room(heads)
    return heads


def from_json(heads: list[dict[str, Any]]) -> list[Values]:
    _check_room(heads)
    return list(map(_head_from_json, heads))


def _head_to_json(labels: Values) -> dict[str, Any]:
    values = (labels.astype(np.int64) if labels.dtype.kind in "mM" else labels).tolist()
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if odd := [value for value in values if not isinstance(value, str | int | float)]:
        raise TypeError(
            f"a file can hold labels that are text or numbers, not {odd[0]!r}: pickle it"
        )
    dtype = labels.dtype
    return {"values": values, "dtype": dtype.kind if dtype.kind in "UT" else dtype.str}


def _check_room(heads: list[dict[str, Any]]) -> None:
    """In NumPy's text, each label takes the room of the longest."""
    texts = [each["values"] for each in heads if each["dtype"] == "U"]
    room = sum(len(own) * max(map(len, map(str, own)), default=0) for own in texts)
    if room > _MOST_LABEL_CHARACTERS:
        raise ValueError(
            f"as NumPy text its labels take over {_MOST_LABEL_CHARACTERS:,} characters, which is "
            "too much for a file: give them as objects"
        )


def _head_from_json(saved: dict[str, Any]) -> Values:
    values, dtype = saved["values"], saved["dtype"]
    if not _LABEL_DTYPE.fullmatch(dtype):
        raise ValueError(f"labels cannot have the dtype {dtype!r:.40}")
    if not all(isinstance(value, str | int | float) for value in values):
        raise ValueError("its labels must be text or numbers")
    with np.errstate(all="ignore"):
        labels = np.array(values, dtype)
    if not 0 < len(values) == len(set(values)) or _head_to_json(labels)["values"] != values:
        raise ValueError(f"its labels are not distinct values of the dtype {dtype}")
    return labels
