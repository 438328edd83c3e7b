"""mlpcore's `Ensemble`, trained as a user trains it."""

import mlpcore
from mlpcore.bench.contenders.engine import Card, Host
from mlpcore.bench.ensembles import members
from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job
from mlpcore.bench.problem import LEARNING_RATE, Problem


def prepare(problem: Problem, hardware: Hardware) -> Job:
    workload = problem.workload
    ensemble = mlpcore.Ensemble(
        [
            mlpcore.MLP(
                workload.widths,
                workload.activation,
                workload.norm,
                device=hardware.name,
                precision=hardware.precision,
                seed=seed,
            )
            for seed in range(members(hardware))
        ]
    )
    for member in ensemble:
        member.load_state_dict(problem.weights, strict=False)

    place = Card(hardware.card) if hardware.is_gpu else Host()
    x, labels = place.put(problem.x), place.put(problem.labels)

    def fit(epochs: int) -> None:
        ensemble.fit(
            x,
            labels,
            loss="cross_entropy",
            optimizer=mlpcore.Adam(LEARNING_RATE),
            epochs=epochs,
            batch_size=problem.case.rows,
            progress=False,
        )

    return Job(fit, ensemble[-1].state_dict, units=problem.case.steps)
