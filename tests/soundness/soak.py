"""Uses the engine hard for a while, and looks for wrong answers, hangs and growth in memory.

    PYTHONPATH=tests python -m soundness.soak --seconds 600

Several processes share one cache folder, too small for all their code. In each, threads call one
network at changing row counts, train others, make and drop more, and fork.
"""

import ctypes
import faulthandler
import gc
import itertools
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path

import numpy as np
from textbook import ACTIVATIONS, assert_matches, forward

import mlpcore
from mlpcore.backends import cache
from mlpcore.backends.cpu import host, jit, program

CACHE_BYTES = 1 << 20
THREADS = ["call", "call", "wide", "make", "compile", "train", "fork"]
PATIENCE = 300
MOST_GROWTH = 16 << 20
# Shapes come from so many that most need code which is no longer in memory.
_SHAPES = 1000


def network(shape, seed):
    """Layers that `shape` alone fixes, and their network."""
    rng = np.random.default_rng(shape)
    n_in, hidden, n_out = rng.integers(2, 90, 3).tolist()
    layers = [mlpcore.Linear(n_in, hidden), mlpcore.LayerNorm(hidden, 0.1)][: 1 + shape % 2]
    layers += [
        mlpcore.Activation(str(rng.choice(list(ACTIVATIONS)))),
        mlpcore.Linear(hidden, n_out),
    ]
    return layers, mlpcore.Sequential(layers, init="lecun_normal", seed=int(seed), device="cpu")


def draw(rng, net, most):
    rows = int(np.exp(rng.uniform(0, np.log(most))))
    return rng.standard_normal((rows, net.n_in)).astype(rng.choice(["f", "d"]))


def check_call(rng, layers, net, most=300):
    x = draw(rng, net, most)
    assert_matches(net(x), forward(layers, net.state_dict(), x))


def check_training(rng, layers, net, most=2000, rate=0.01):
    twin = mlpcore.Sequential(layers, device="cpu", compile=False, seed=0)
    twin.load_state_dict(net.state_dict())
    for _ in range(3):
        x = draw(rng, net, most)
        y = rng.standard_normal((len(x), net.n_out))
        for each in (net, twin):
            each.step(x, y, loss="mse", optimizer=mlpcore.SGD(rate, momentum=0.9))
            each.fit(x, y, "mse", mlpcore.SGD(rate), 1, 1 + len(x) // 3, shuffle=False)
        check_call(rng, layers, net)
    for key, weight in twin.state_dict().items():
        np.testing.assert_allclose(net.state_dict()[key], weight, atol=1e-4)


class Activities:
    """Each public method is what one thread repeats."""

    def __init__(self):
        self._shared = network(1, 0)
        layers = [mlpcore.Linear(300, 700), mlpcore.LayerNorm(700, 0.1), mlpcore.Linear(700, 70)]
        self._wide = layers, mlpcore.Sequential(layers, seed=0, device="cpu")

    def call(self, rng):
        check_call(rng, *self._shared, most=5000)

    def wide(self, rng):
        """On a few rows, threads share its columns."""
        check_call(rng, *self._wide, most=100)
        check_training(rng, self._wide[0], self._wide[1].copy(), most=100, rate=1e-3)

    def make(self, rng):
        check_call(rng, *network(rng.integers(8), rng.integers(1 << 30)))

    def compile(self, rng):
        check_call(rng, *network(rng.integers(_SHAPES), 0))

    def train(self, rng):
        check_training(rng, *network(rng.integers(2), rng.integers(1 << 30)))

    def fork(self, rng):
        if not (child := os.fork()):
            faulthandler.register(signal.SIGALRM, chain=True)
            signal.alarm(PATIENCE)
            end_with(lambda: [do(rng) for do in (self.call, self.wide, self.compile, self.train)])
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == 0, f"a forked child ended with {status}"
        rng.random()  # or the next child would do the same


def end_with(work):
    """Ends the process, whichever thread this is, as `work` succeeds or fails."""
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def run_threads(activities, seed, seconds):
    """Gives how often each activity was done. A hang ends the process with every thread's stack."""
    done, end = Counter(), time.monotonic() + seconds

    def repeat(number, name):
        rng = np.random.default_rng([*seed, number])
        for count in itertools.count(1):
            getattr(activities, name)(rng)
            if time.monotonic() > end:
                done[name] += count
                return

    threads = [threading.Thread(target=repeat, args=each) for each in enumerate(THREADS)]
    faulthandler.dump_traceback_later(seconds + PATIENCE, exit=True)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    faulthandler.cancel_dump_traceback_later()
    return done


def resident_bytes():
    """All that the process holds, loaded code included, once it has given back what is free."""
    gc.collect()
    jit.Library(jit.assemble("", host.target()), host.target(), [])  # frees code that is unused
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def stop_at_once(failure):
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def soak(number, seconds, rounds):
    threading.excepthook, cache.LARGEST_BYTES = stop_at_once, CACHE_BYTES
    activities, done, sizes = Activities(), Counter(), []
    for turn in range(rounds):
        done += run_threads(activities, [number, turn], seconds / rounds)
        # Kept code is bounded, but would take a long run to reach its bound.
        program._first_equal.cache_clear()
        sizes.append(resident_bytes())
    print(f"process {number}: {dict(done)}, MB by round: {[size >> 20 for size in sizes]}")
    growth = sizes[-1] - sizes[rounds // 3]
    assert growth < MOST_GROWTH, f"memory grew by {growth >> 20} MB"


def main(argv=None):
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rounds", type=int, default=12, help="memory is measured after each")
    parser.add_argument("--processes", type=int, default=3)
    options, spawn = parser.parse_args(argv), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        # NumPy's own threads are not what is being tried.
        os.environ.update(MLPCORE_CACHE=folder, OMP_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1")
        processes = [
            spawn.Process(target=soak, args=(number, options.seconds, options.rounds))
            for number in range(options.processes)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        stored = sum(path.stat().st_size for path in Path(folder).rglob("*"))
    failed = stored > CACHE_BYTES or any(process.exitcode for process in processes)
    print(f"{'FAILED' if failed else 'Passed'}, with {stored:,} bytes in the cache folder")
    return failed


if __name__ == "__main__":
    sys.exit(main())
