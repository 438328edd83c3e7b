"""One model on one split, in a fresh process with an empty cache: compiling is part of a fit."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from mlpcore.bench.accuracy.datasets import Dataset
from mlpcore.bench.accuracy.models import MODELS
from mlpcore.bench.hardware import Hardware, child_environment
from mlpcore.bench.process import WorkerError, how_it_ended

_ANSWER = "answer.json"  # Not printed, because libraries print too.


def run(model: str, dataset: Dataset, seed: int, hardware: Hardware) -> tuple[float, float]:
    """The test error, and the seconds that `fit` took."""
    request = json.dumps([model, asdict(dataset), seed, hardware.threads])
    with tempfile.TemporaryDirectory() as folder:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__, request],
            cwd=folder,  # The peers leave logs where they run.
            env=child_environment(hardware, folder),
            capture_output=True,
        )
        if child.returncode:
            raise WorkerError(how_it_ended(child.returncode, child.stderr))
        error, seconds = json.loads(Path(folder, _ANSWER).read_bytes())
    return error, seconds


def _measure(name: str, dataset: Dataset, seed: int, threads: int) -> tuple[float, float]:
    model = MODELS[name]
    x, y, x_test, y_test = dataset.split(seed)
    x, x_test = model.prepare(x, x), model.prepare(x_test, x)
    estimator = model.estimator(dataset.task, x, seed, threads)
    start = time.perf_counter()
    estimator.fit(x, y.to_numpy())
    seconds = time.perf_counter() - start
    return dataset.error(estimator.predict(x_test), y_test), seconds


if __name__ == "__main__":
    name, described, seed, threads = json.loads(sys.argv[1])
    Path(_ANSWER).write_text(json.dumps(_measure(name, Dataset(**described), seed, threads)))
