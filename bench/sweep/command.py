"""The settings of a sweep."""

from argparse import Namespace
from dataclasses import replace

from mlpcore.bench import options
from mlpcore.bench.options import Settings
from mlpcore.bench.sweep import workloads
from mlpcore.bench.sweep.report import MEAN_SPEEDUP


def settings(arguments: Namespace) -> Settings:
    numbers = arguments.numbers or range(arguments.count)
    if not numbers or min(arguments.seed, *numbers) < 0:
        raise ValueError("--count must be at least 1, and --seed and --numbers at least 0")
    modes = options.known_names("sweep mode", arguments.mode or MEAN_SPEEDUP, MEAN_SPEEDUP)
    cases = workloads.plan(arguments.seed, numbers, modes)
    return replace(options.settings(arguments), cases=cases)
