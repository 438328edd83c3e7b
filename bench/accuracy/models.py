"""The models that are compared, each with its default settings."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import mlpcore

ENGINE = "mlpcore"


@dataclass(frozen=True)
class Model:
    module: str
    classes: dict[str, str]
    """The name of its estimator for each task."""
    options: Callable[[Any, int, int], dict[str, Any]]
    """From the training columns, the seed and the number of threads."""
    prepare: Callable[[Any, Any], Any] = lambda x, training: x
    """The least that it needs done to a table."""

    def estimator(self, task: str, x: Any, seed: int, threads: int) -> Any:
        kind = getattr(import_module(self.module), self.classes[task])
        return kind(**self.options(x, seed, threads))

    def version(self) -> str | None:
        """None if it is not installed. Ours names its source, which changes within a release."""
        if self is MODELS[ENGINE]:
            return f"{mlpcore.__version__}+{_source_digest()}"
        try:
            return metadata.version(self.module)
        except metadata.PackageNotFoundError:
            return None


def _source_digest() -> str:
    root = Path(mlpcore.__file__).parent
    # In a checkout `backends` is a link, which a search from the root does not enter.
    files = {*root.rglob("*.py"), *(root / "backends").rglob("*.py")}
    own = sorted(path for path in files if not path.is_relative_to(root / "bench"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in own)).hexdigest()[:8]


def _text_columns(x: Any) -> list[str]:
    return list(x.select_dtypes(exclude="number").columns)


def _with_categories(x: Any, training: Any) -> Any:
    """Neither peer takes a missing category, so it becomes one more."""
    x = x.copy()
    for name in _text_columns(training):
        x[name] = x[name].astype(object).fillna("(missing)").astype(str).astype("category")
    return x


def _without_gaps(x: Any, training: Any) -> Any:
    """RealMLP takes no missing number."""
    return _with_categories(x, training).fillna(training.select_dtypes("number").median().fillna(0))


MODELS = {
    ENGINE: Model(
        "mlpcore.estimators",
        {"classification": "MLPClassifier", "regression": "MLPRegressor"},
        lambda x, seed, threads: {"random_state": seed, "n_jobs": threads, "device": "cpu"},
    ),
    "realmlp": Model(
        "pytabkit",
        {"classification": "RealMLP_TD_Classifier", "regression": "RealMLP_TD_Regressor"},
        lambda x, seed, threads: {"random_state": seed, "n_threads": threads, "device": "cpu"},
        _without_gaps,
    ),
    "catboost": Model(
        "catboost",
        {"classification": "CatBoostClassifier", "regression": "CatBoostRegressor"},
        lambda x, seed, threads: {
            "random_seed": seed,
            "thread_count": threads,
            "cat_features": _text_columns(x),
            "verbose": False,
        },
        _with_categories,
    ),
}
