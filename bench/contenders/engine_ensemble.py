"""mlpcore's `Ensemble`, trained as a user trains it."""

import mlpcore
from mlpcore.bench.contenders.engine import epochs_of, network, place_of
from mlpcore.bench.ensembles import members
from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job
from mlpcore.bench.problem import Problem


def prepare(problem: Problem, hardware: Hardware) -> Job:
    place, seeds = place_of(hardware), range(members(hardware))
    ensemble = mlpcore.Ensemble([network(problem, hardware, seed) for seed in seeds])
    run = epochs_of(ensemble, problem, place)
    return Job(run, ensemble[-1].state_dict, units=problem.case.steps)
