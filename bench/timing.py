"""Taking one sample of a job's speed, and leaving the processor quiet afterwards."""

import gc
import time

from mlpcore.bench.job import Run


def seconds_for(run: Run, count: int) -> float:
    gc.disable()
    try:
        start = time.perf_counter()
        run(count)
        return time.perf_counter() - start
    finally:
        gc.enable()


def calibrate(run: Run, seconds: float) -> int:
    """The count that makes `run` last about `seconds`, and at least 1."""
    count = 1
    while (elapsed := seconds_for(run, count)) < seconds / 4:
        count *= 3
    return max(1, round(count * seconds / elapsed))


def sample(run: Run, count: int) -> float:
    """Seconds per call. A short untimed run first wakes the threads and refills the caches."""
    if count > 1:
        run(max(1, count // 4))
    return seconds_for(run, count) / count


def settle(longest: float = 0.5, window: float = 0.012) -> None:
    """Wait until this process's idle threads stop spinning: they would slow the next library."""
    deadline = time.perf_counter() + longest
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(window)  # Longer than a scheduler tick, which is when CPU time is counted.
        if time.process_time() - used < window / 5:
            return
