"""mlpcore's `Ensemble`, trained as a user trains it."""

import mlpcore
from mlpcore.bench.ensembles import MEMBERS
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
            for seed in range(MEMBERS)
        ]
    )
    for member in ensemble:
        member.load_state_dict(problem.weights, strict=False)

    def fit(epochs: int) -> None:
        ensemble.fit(
            problem.x,
            problem.labels,
            loss="cross_entropy",
            optimizer=mlpcore.Adam(LEARNING_RATE),
            epochs=epochs,
            batch_size=problem.case.rows,
            progress=False,
        )

    return Job(fit, ensemble[-1].state_dict, units=problem.case.steps)
