"""Generated networks, compiled and run between guard pages, against the float64 interpreter.

    PYTHONPATH=tests python -m soundness.fuzz 0 10000 --log fuzz.log

A seed fixes the network, its data, the vector width, the threads and where the guards are.
"""

import multiprocessing
import os
import signal
import sys
from argparse import ArgumentParser
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from training_cases import generated, pick

import mlpcore
from mlpcore.backends.cpu import codegen, host
from mlpcore.backends.cpu.runtime import runtime
from mlpcore.backends.graph import schedule
from soundness import guards

THREADS = (1, 2, 3, guards.MOST_THREADS)
TOLERANCES = {"float32": 2e-5, "float64": 1e-10}
_PATIENCE = 1800
_SENSITIVE = 3


def case(seed):
    """A function that makes the network, and the arguments of its `fit`."""
    rng = np.random.default_rng([seed, 1])
    widths = [int(rng.integers(1, pick(rng, [5, 20, 40, 70, 140, 300]))) for _ in range(12)]
    batch = int(rng.integers(1, pick(rng, [4, 20, 70, 300])))
    if seed % 25 == 24:
        widths[-3:] = rng.integers(300, 1101, 3).tolist()
    elif seed % 25 == 23:
        batch = int(rng.integers(300, 3000))
    make, arguments = generated(seed, widths, [batch])
    # Validation compiles one more program.
    arguments |= {"epochs": 1} | ({} if rng.random() < 0.15 else {"validation": None})
    return partial(make, dtype=pick(rng, ["float32", "float32", "float64"])), arguments


def results(net, seed, arguments, set_threads):
    """By name, all that the network gives in training and then in inference."""
    rng, x = np.random.default_rng([seed, 2]), arguments["x"]
    set_threads(pick(rng, THREADS))
    history = net.fit(**arguments)
    found = net.state_dict() | net._store.optimizer_state() | {"loss": np.array(history.loss)}
    if arguments["validation"]:
        found["validation loss"] = np.array(history.validation_loss)
    for threads in THREADS:
        set_threads(threads)
        for most in (15, 100, 500):
            rows = x[rng.integers(len(x), size=rng.integers(1, most))]
            found[f"{len(rows)} rows on {threads} threads"] = net(rows)
    if rng.random() < 0.1:
        found["jacobian"] = net.jacobian(x[:7])
    return found


def errors(found, expected):
    assert found.keys() == expected.keys()
    return {
        name: np.abs(found[name] - value).max() / np.abs(value).max(initial=1)
        for name, value in expected.items()
    }


def _unless_exploding(interpreted):
    """A run that leaves float32's range has nothing to compare."""
    with suppress(mlpcore.DivergenceError):
        found = interpreted(0)
        return found if max(np.abs(value).max() for value in found.values()) < 1e8 else None


def check(seed):
    """Exits with 0, or with _SENSITIVE if the network needed more than the usual tolerance."""
    signal.alarm(_PATIENCE)
    os.environ["MLPCORE_VECTOR_BITS"] = str((128, 256, 512)[seed % 3])
    guards.install(at_end=seed % 7 < 5, apart=seed % 4 < 2)
    if seed % 5 < 2:
        guards.count_all_weights_as_large()
    if seed % 11 == 5:  # cut into short pieces, as the code of a deep network is
        schedule.FULL_KERNEL, codegen._LONG_FUNCTION = 6, 40
    make, arguments = case(seed)
    net = make(device="cpu", compile=True)
    start, rng = net.state_dict(), np.random.default_rng([seed, 3])
    arguments["x"] = arguments["x"].astype(net.dtype)

    def interpreted(noise, dtype="float64"):
        twin = make(device="cpu", compile=False, dtype=dtype)
        floats = {key: w for key, w in start.items() if w.dtype.kind == "f"}
        moved = {key: w * rng.normal(1, noise, w.shape) for key, w in floats.items()}
        twin.load_state_dict(start | moved)
        return results(twin, seed, arguments, lambda count: None)

    if (expected := _unless_exploding(interpreted)) is None:
        arguments["optimizer"] = replace(arguments["optimizer"], clip=0.5)
        expected = interpreted(0)
    wrong = errors(results(net, seed, arguments, runtime().set_threads), expected)
    wrong = {name: e for name, e in wrong.items() if not e <= TOLERANCES[net.dtype.name]}
    if not wrong:
        return
    # Near a kink, or through a narrow norm, the reference itself moves with rounding.
    for noise, dtype in [(0, net.dtype), *[(4 * np.finfo(net.dtype).eps, "float64")] * 8]:
        moved = errors(interpreted(noise, dtype), expected)
        wrong = {name: e for name, e in wrong.items() if not e <= 4 * moved[name]}
        if not wrong:
            sys.exit(_SENSITIVE)
    raise AssertionError(f"seed {seed}: relative errors {wrong}")


def outcome(seed, check=check):
    """In a process of its own, since a touched guard ends it."""
    process = multiprocessing.get_context("fork").Process(target=check, args=(seed,))
    process.start()
    process.join()
    if process.exitcode < 0:
        return f"FAILED by {signal.Signals(-process.exitcode).name}"
    return {0: "ok", _SENSITIVE: "ok, sensitive"}.get(process.exitcode, "FAILED")


def warm_up():
    """Do once what every child would repeat: the late imports, and compiling the thread pool."""
    make, arguments = case(0)
    make(compile=False).fit(**arguments)
    runtime()


def main(argv=None):
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="the seed after the last")
    parser.add_argument("--log", type=Path, default=os.devnull, help="seeds ok in it are skipped")
    options = parser.parse_args(argv)
    seeds, failed = range(options.start, options.stop), []
    with options.log.open("a+", buffering=1) as log:
        log.seek(0)
        passed = {line.partition(":")[0] for line in log if ": ok" in line}
        warm_up()
        for seed in (seed for seed in seeds if f"seed {seed}" not in passed):
            result = outcome(seed)
            failed += [] if result.startswith("ok") else [seed]
            for file in (log, sys.stdout):
                print(f"seed {seed}: {result}", file=file, flush=True)
    bits = host.target().vector_bits
    print(
        f"{len(seeds) - len(failed)} of {len(seeds)} match, at up to {bits} bits. Failed: {failed}"
    )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
