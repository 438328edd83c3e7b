"""The inputs of an estimator's ONNX file, and the preparation that makes one matrix of them."""

import math
import re
from typing import Any

import numpy as np

from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph.recorded import Recorded
from mlpcore.estimators import cells, features
from mlpcore.estimators.features import PARTS, Category
from mlpcore.estimators.preparation import Preparation
from mlpcore.estimators.tables import Table
from mlpcore.export.document import TEXT
from mlpcore.export.lowering import Lowering
from mlpcore.export.operators import operator
from mlpcore.store import HostArrays

MISSING = "<missing>"
"""Stands for a missing category, since ONNX's strings have no null."""
_MATRIX = "X"
_SECONDS_IN_A_DAY = 86_400
# Runtimes pass names as C strings, in UTF-8.
_USABLE_NAME = re.compile("[^\0\ud800-\udfff]+")


def _is_one_matrix(preparation: Preparation) -> bool:
    return preparation.names is None and set(preparation.kinds) == {"number"}


def _input_names(preparation: Preparation) -> list[str]:
    """Each column's own name, or where ONNX cannot have that, its position as in "x3"."""
    own = preparation.names or [""] * len(preparation.kinds)
    names, taken = list[str](), set(own)
    for position, name in enumerate(own):
        if not _USABLE_NAME.fullmatch(name):
            name = f"x{position}"
            while name in taken:
                name += "_"
        names.append(name)
    return names


def arrays(preparation: Preparation, table: Table) -> HostArrays:
    """A table as the file takes it."""
    if table.is_sparse and _is_one_matrix(preparation):
        return {_MATRIX: table.matrix.toarray().astype(float, copy=False)}
    columns: list[Any] = []
    for source, kind in enumerate(preparation.kinds):
        values = table.column(source)
        if kind == "category":
            texts = [MISSING if name is None else name for name in cells.levels(values)]
            columns.append(np.array(texts, TEXT))
        else:
            floats = cells.checked(kind, values, table.label(source))
            # Dates were read in whole microseconds.
            columns.append(np.round(floats * _SECONDS_IN_A_DAY, 6) if kind == "date" else floats)
    if _is_one_matrix(preparation):
        return {_MATRIX: np.stack(columns, axis=1)}
    return dict(zip(_input_names(preparation), columns, strict=True))


def prepared(lowering: Lowering, preparation: Preparation) -> Recorded:
    """Declare the inputs, and give what `Preparation.transform` makes of them."""
    document, numbers, width = lowering.document, preparation.numbers, len(preparation.kinds)
    document.place = "columns"
    if _is_one_matrix(preparation):
        raw = lowering.given(document.input(_MATRIX, "float64", width), width, "float64")
        return _joined(lowering, _of_numbers(preparation, raw))
    dtypes = [TEXT if kind == "category" else "float64" for kind in preparation.kinds]
    names = list(map(document.input, _input_names(preparation), dtypes))
    columns = [
        lowering.given(document.add("Unsqueeze", name, document.positions(1)), 1, dtype)
        for name, dtype in zip(names, dtypes, strict=True)
    ]
    for source, kind in enumerate(preparation.kinds):
        if kind == "date":
            columns[source] = columns[source] / _SECONDS_IN_A_DAY
    raws = [PARTS[number.part](columns[number.source]) for number in numbers]
    parts = _of_numbers(preparation, xp.concat(raws, axis=1)) if raws else []
    parts += [_ids(c, columns[c.source], names[c.source]) for c in preparation.categories]
    return _joined(lowering, parts)


def _joined(lowering: Lowering, parts: list[Recorded]) -> Recorded:
    matrix = xp.concat([xp.astype(part, xp.float32) for part in parts], axis=1)
    lowering.name(matrix.node)
    return matrix


def _of_numbers(preparation: Preparation, raw: Recorded) -> list[Recorded]:
    gaps = operator("IsNaN", raw, dtype="bool")
    # A file cannot raise the error that infinity deserves.
    parts = [xp.where(xp.isinf(raw), math.nan, preparation.scaled(xp, raw, gaps))]
    parts += [gaps[:, preparation.flagged]] if preparation.flagged else []
    for position in preparation.spiked:
        values = features.rounded(xp, raw[:, position : position + 1])
        parts.append(_looked_up(values, "keys_floats", preparation.numbers[position].common))
    return parts


def _ids(category: Category, column: Recorded, name: str) -> Recorded:
    if None in category.levels and MISSING in category.levels:
        raise ValueError(
            f"column {name!r} has both gaps and the text {MISSING!r}, which stands for a gap in "
            "ONNX: rename that category, and fit again"
        )
    try:
        keys = [(MISSING if level is None else level).encode() for level in category.levels]
    except UnicodeEncodeError as error:
        raise ValueError(
            f"column {name!r} has the category {error.object!r:.60}, which is not valid Unicode "
            "and so cannot be written as ONNX"
        ) from None
    if not keys:
        return xp.broadcast_to(xp.asarray(0), column.shape)
    return _looked_up(column, "keys_strings", keys)


def _looked_up(column: Recorded, attribute: str, keys: list[Any]) -> Recorded:
    """Each value's place among the keys, counted from 1, or 0 if it is not there."""
    table: dict[str, Any] = {
        attribute: tuple(keys),
        "values_int64s": tuple(range(1, len(keys) + 1)),
    }
    return operator("LabelEncoder", column, dtype="int64", default_int64=0, **table)
