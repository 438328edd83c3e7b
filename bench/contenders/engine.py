"""mlpcore, called as a user calls it; with `eager`, without its compiler."""

from typing import Any

import numpy as np

import mlpcore
from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job, repeated_calls, single_steps
from mlpcore.bench.problem import LEARNING_RATE, Array, Problem


class Host:
    def put(self, array: Array) -> Any:
        return array

    def get(self, array: Any) -> Array:
        return np.asarray(array)

    def wait(self, output: Any) -> None:
        pass


class Card(Host):
    def __init__(self, index: int) -> None:
        import cupy

        self.cupy = cupy
        self.device = cupy.cuda.Device(index)
        self.device.use()

    def put(self, array: Array) -> Any:
        return self.cupy.asarray(array)

    def get(self, array: Any) -> Array:
        return np.asarray(self.cupy.asnumpy(array))

    def wait(self, output: Any) -> None:
        self.device.synchronize()


def prepare(problem: Problem, hardware: Hardware, eager: bool = False) -> Job:
    case, workload = problem.case, problem.workload
    place = Card(hardware.card) if hardware.is_gpu else Host()
    net = mlpcore.MLP(
        list(workload.widths),
        activation=workload.activation,
        norm=workload.norm,
        dtype=workload.dtype,
        device=hardware.name,
        precision=hardware.precision,
        compile=not eager,
        seed=0,
    )
    # BatchNorm's step counter is the one entry that the problem does not give.
    net.load_state_dict({**net.state_dict(), **problem.weights})
    call = net.eager if eager else net
    if case.mode == "inference":
        return Job(repeated_calls(call, place.put(problem.x), place.wait), to_numpy=place.get)

    adam = mlpcore.Adam(LEARNING_RATE)
    if case.mode == "steps":

        def step(x: Any, labels: Any) -> None:
            net.step(x, labels, loss="cross_entropy", optimizer=adam)

        batches = [[place.put(array) for array in batch] for batch in problem.batches]
        run = single_steps(step, call, batches, place.wait)
        return Job(run, net.state_dict, place.get, case.steps)

    x, labels = place.put(problem.x), place.put(problem.labels)

    def fit(epochs: int) -> None:
        history = net.fit(
            x,
            labels,
            loss="cross_entropy",
            optimizer=adam,
            epochs=epochs,
            batch_size=case.rows,
            progress=False,
        )
        place.wait(history)

    return Job(fit, net.state_dict, units=case.steps)
