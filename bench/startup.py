"""Import and first-call times, each in a fresh process."""

import subprocess
import sys
import tempfile
from statistics import median

from mlpcore.bench.hardware import Hardware, child_environment
from mlpcore.bench.process import how_it_ended
from mlpcore.bench.results import Startup
from mlpcore.bench.workloads import Case

# A script, not a module of ours: nothing may be imported ahead of the clock.
_SCRIPT = """
from time import perf_counter

start = perf_counter()
import mlpcore
imported = perf_counter() - start

start = perf_counter()
net = mlpcore.MLP(
    {widths}, {activation!r}, {norm!r}, device={device!r}, precision={precision!r},
    compile=True, seed=0,
)
built = perf_counter() - start

import numpy
x = numpy.random.default_rng(0).standard_normal(({rows}, {widths}[0]), dtype="float32")
labels = numpy.arange({rows}) % {widths}[-1]

start = perf_counter()
{call}
print(imported, built, perf_counter() - start)
"""
_CALLS = {
    "inference": "net(x)",
    "training": (
        "net.fit(x, labels, loss='cross_entropy', optimizer=mlpcore.Adam(1e-3), epochs=1,"
        " batch_size=len(x), progress=False)"
    ),
}


def measure(case: Case, hardware: Hardware, rounds: int) -> Startup:
    """Each round runs one process on an empty cache folder, then another on what it left."""
    script = _SCRIPT.format(
        widths=list(case.workload.widths),
        activation=case.workload.activation,
        norm=case.workload.norm,
        device=hardware.name,
        precision=hardware.precision,
        rows=case.rows,
        call=_CALLS[case.mode],
    )
    cold, warm = [], []
    try:
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as cache:
                environment = child_environment(hardware, cache)
                cold.append(_times(script, environment))
                warm.append(_times(script, environment))
    except subprocess.CalledProcessError as error:
        return Startup(case, error=how_it_ended(error.returncode, error.stderr))
    except subprocess.TimeoutExpired as error:
        return Startup(case, error=f"no answer within {error.timeout:g} s")
    imported, built = (median(t[part] for t in cold + warm) for part in (0, 1))
    return Startup(case, imported, built, median(t[2] for t in cold), median(t[2] for t in warm))


def _times(script: str, environment: dict[str, str]) -> list[float]:
    command = [sys.executable, "-P", "-c", script]
    process = subprocess.run(command, env=environment, capture_output=True, check=True, timeout=300)
    return [float(word) for word in process.stdout.split()[-3:]]
