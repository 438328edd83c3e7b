"""All that an estimator has learned."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpcore.estimators.plain import Record
from mlpcore.estimators.preparation import Preparation
from mlpcore.estimators.tables import Table
from mlpcore.estimators.tasks import Matrix, Task


@dataclass
class Fitted:
    preparation: Preparation
    task: Task
    model: Any
    """An ensemble from the recipe, or one plain network."""
    design: dict[str, Any]
    """The parameters that gave the model its shape."""
    record: Record | None = None
    """For a plain network only."""
    epochs: int = 0

    @property
    def plain_record(self) -> Record:
        if self.record is None:
            raise AttributeError(
                "the default recipe trains an ensemble, which is in model_. For one network with "
                "scikit-learn's attributes, name a parameter such as hidden_layer_sizes=(100,)"
            )
        return self.record

    def outputs(self, table: Table) -> Matrix:
        preparation = self.preparation
        pieces = table.pieces(preparation.piece_rows)
        parts = [self.model(preparation.transform_piece(table, piece)) for piece in pieces]
        return np.asarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)
