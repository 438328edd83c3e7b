"""Taking one sample of a job's speed, and leaving the processor quiet afterwards."""

import gc
import time
from collections.abc import Callable

from mlpcore.bench.job import Run

Stopwatch = Callable[[Run, int], float]


def on_host(run: Run, count: int) -> float:
    start = time.perf_counter()
    run(count)
    return time.perf_counter() - start


def on_card(card: int) -> Stopwatch:
    """Between two CUDA events. A run waits for its own streams, so the second follows its work."""
    import cupy

    def stopwatch(run: Run, count: int) -> float:
        with cupy.cuda.Device(card):
            start, end = cupy.cuda.Event(), cupy.cuda.Event()
            start.record()
            start.synchronize()  # Or work on another stream could begin ahead of it.
            run(count)
            end.record()
            end.synchronize()
            return float(cupy.cuda.get_elapsed_time(start, end)) / 1000

    return stopwatch


def seconds_for(run: Run, count: int, stopwatch: Stopwatch) -> float:
    gc.disable()
    try:
        return stopwatch(run, count)
    finally:
        gc.enable()


def calibrate(run: Run, seconds: float, stopwatch: Stopwatch) -> int:
    """The count that makes `run` last about `seconds`, and at least 1."""
    count = 1
    while (elapsed := seconds_for(run, count, stopwatch)) < seconds / 4:
        count *= 3
    return max(1, round(count * seconds / elapsed))


def sample(run: Run, count: int, stopwatch: Stopwatch) -> float:
    """Seconds per call. A short untimed run first wakes the threads and refills the caches."""
    if count > 1:
        run(max(1, count // 4))
    return seconds_for(run, count, stopwatch) / count


def settle(longest: float = 0.5, window: float = 0.012) -> None:
    """Wait until this process's idle threads stop spinning: they would slow the next library."""
    deadline = time.perf_counter() + longest
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(window)  # Longer than a scheduler tick, which is when CPU time is counted.
        if time.process_time() - used < window / 5:
            return
