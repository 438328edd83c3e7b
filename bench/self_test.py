"""`mlpcore devices --check`: each way to run a network, against float64 NumPy on the CPU."""

import os
import platform
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np

import mlpcore
from mlpcore.bench.checks import TOLERANCES, relative_error
from mlpcore.bench.problem import Array

_PACKAGES = ("numpy", "array-api-compat", "llvmlite", "cupy", "triton")
_VARIABLES = ("MLPCORE_", "CUDA_VISIBLE_DEVICES", "CUPY_TF32", "OMP_NUM_THREADS")
_WIDTHS = [21, 150, 33, 3]  # Ragged, and both wider and narrower than a GPU's tile.
_X = np.random.default_rng(0).standard_normal((75, _WIDTHS[0]), np.float32)

Work = Callable[[mlpcore.MLP], Array]


def run() -> bool:
    """Print the report, and return whether everything passed."""
    print(f"\nmlpcore {mlpcore.__version__}, Python {platform.python_version()}")
    print(platform.platform())
    installed = {each.name: each.version for each in metadata.distributions() if each.name}
    print(", ".join(f"{n} {v}" for n, v in sorted(installed.items()) if n.startswith(_PACKAGES)))
    for name in sorted(name for name in os.environ if name.startswith(_VARIABLES)):
        print(f"{name}={os.environ[name]}")
    print()
    passed = [_check(*case) for case in _cases()]
    return all(passed)


def _inference(net: mlpcore.MLP) -> Array:
    """Three calls, since a GPU replays the later ones."""
    return np.concatenate([net(rows) for rows in np.split(_X, 3)])


def _training(net: mlpcore.MLP) -> Array:
    labels, optimizer = np.arange(len(_X)) % _WIDTHS[-1], mlpcore.SGD(0.1, momentum=0.9)
    options: dict[str, Any] = {"epochs": 1, "batch_size": 25, "progress": False}
    net.fit(_X, labels, loss="cross_entropy", optimizer=optimizer, **options)
    return np.concatenate([value.ravel() for value in net.state_dict().values()])


def _cases() -> Iterator[tuple[str, bool, str, Work]]:
    for device in mlpcore.devices():
        if not device.available:
            continue
        for compile in (False, True) if device.compiles else (False,):
            for work in (_inference, _training):
                yield device.name, compile, "full", work
        if device.compiles and device.name != "cpu":
            yield from ((device.name, True, reduced, _inference) for reduced in ("tf32", "bf16"))


def _check(device: str, compile: bool, precision: str, work: Work) -> bool:
    way = "compiled" if compile else "interpreted"
    print(f"{device:<8}{way:<13}{precision:<6}{work.__name__[1:]:<11}", end="", flush=True)
    make = partial(mlpcore.MLP, _WIDTHS, "gelu", "layer", dropout=0.1, seed=0)
    try:
        exact = make(device="cpu", compile=False, dtype="float64")
        net = make(device=device, compile=compile, precision=precision)
        exact.load_state_dict(net.state_dict())
        error = relative_error(work(net), work(exact))
    except Exception:
        print(f"FAILED\n{traceback.format_exc()}")
        return False
    passed = error <= TOLERANCES[precision]
    print(f"{'ok' if passed else 'FAILED':<8}error {error:.1e}, limit {TOLERANCES[precision]:.0e}")
    return passed
