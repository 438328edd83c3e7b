"""mlpcore: a fast engine for multilayer perceptrons, written once against the Array API."""

import importlib
from typing import TYPE_CHECKING

from mlpcore import formulas
from mlpcore.backends.dispatch import DeviceError
from mlpcore.backends.graph.recorded import RecordingError
from mlpcore.container import FileFormatError
from mlpcore.derivatives import derivative
from mlpcore.device_list import devices
from mlpcore.ensemble import Ensemble
from mlpcore.formulas.special import stop_gradient
from mlpcore.group import Group
from mlpcore.layers import (
    Activation,
    BatchNorm,
    Dropout,
    Embedding,
    Layer,
    LayerNorm,
    Linear,
    Residual,
    RMSNorm,
)
from mlpcore.loading import load
from mlpcore.network import MLP, Sequential
from mlpcore.optimizers import LBFGS, SGD, Adam, AdamW, Muon
from mlpcore.schedules import Cosine, OneCycle, Warmup
from mlpcore.training.history import History
from mlpcore.training.trainer import DivergenceError

if TYPE_CHECKING:
    from mlpcore.approximation.entry import approximate
    from mlpcore.approximation.result import ApproximationError
    from mlpcore.diagnosis.checkup import diagnose
    from mlpcore.importing.onnx_models import from_onnx
    from mlpcore.importing.sklearn_models import from_sklearn
    from mlpcore.importing.steps import ConversionError
    from mlpcore.importing.torch_models import from_torch

__version__ = "0.1.0"
__all__ = [
    "LBFGS",
    "MLP",
    "SGD",
    "Activation",
    "Adam",
    "AdamW",
    "ApproximationError",
    "BatchNorm",
    "ConversionError",
    "Cosine",
    "DeviceError",
    "DivergenceError",
    "Dropout",
    "Embedding",
    "Ensemble",
    "FileFormatError",
    "Group",
    "History",
    "Layer",
    "LayerNorm",
    "Linear",
    "Muon",
    "OneCycle",
    "RMSNorm",
    "RecordingError",
    "Residual",
    "Sequential",
    "Warmup",
    "approximate",
    "derivative",
    "devices",
    "diagnose",
    "formulas",
    "from_onnx",
    "from_sklearn",
    "from_torch",
    "load",
    "stop_gradient",
]

# Loaded on first use, to keep the import quick.
_LATE = {
    "approximate": "mlpcore.approximation.entry",
    "ApproximationError": "mlpcore.approximation.result",
    "diagnose": "mlpcore.diagnosis.checkup",
    "ConversionError": "mlpcore.importing.steps",
    "from_onnx": "mlpcore.importing.onnx_models",
    "from_sklearn": "mlpcore.importing.sklearn_models",
    "from_torch": "mlpcore.importing.torch_models",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module 'mlpcore' has no attribute {name!r}")
        return getattr(importlib.import_module(_LATE[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LATE})
