"""mlpcore, called as a user calls it; with `eager`, without its compiler."""

from typing import Any

import numpy as np

import mlpcore
from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job, Run, repeated_calls, single_steps
from mlpcore.bench.problem import LEARNING_RATE, Array, Problem

_ADAM = mlpcore.Adam(LEARNING_RATE)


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


def network(
    problem: Problem, hardware: Hardware, seed: int = 0, eager: bool = False
) -> mlpcore.MLP:
    workload = problem.workload
    net = mlpcore.MLP(
        list(workload.widths),
        activation=workload.activation,
        norm=workload.norm,
        dtype=workload.dtype,
        device=hardware.name,
        precision=hardware.precision,
        compile=not eager,
        seed=seed,
    )
    # BatchNorm's step counter is the one entry that the problem does not give.
    net.load_state_dict({**net.state_dict(), **problem.weights})
    return net


def place_of(hardware: Hardware) -> Host:
    return Card(hardware.card) if hardware.is_gpu else Host()


def prepare(problem: Problem, hardware: Hardware, eager: bool = False) -> Job:
    case, place = problem.case, place_of(hardware)
    net = network(problem, hardware, eager=eager)
    call = net.eager if eager else net
    if case.mode == "inference":
        return Job(repeated_calls(call, place.put(problem.x), place.wait), to_numpy=place.get)

    if case.mode == "steps":

        def step(x: Any, labels: Any) -> None:
            net.step(x, labels, loss="cross_entropy", optimizer=_ADAM)

        batches = [[place.put(array) for array in batch] for batch in problem.batches]
        run = single_steps(step, call, batches, place.wait)
        return Job(run, net.state_dict, place.get, case.steps)

    return Job(epochs_of(net, problem, place), net.state_dict, units=case.steps)


def epochs_of(model: mlpcore.MLP | mlpcore.Ensemble, problem: Problem, place: Host) -> Run:
    x, labels = place.put(problem.x), place.put(problem.labels)

    def fit(epochs: int) -> None:
        history = model.fit(
            x,
            labels,
            loss="cross_entropy",
            optimizer=_ADAM,
            epochs=epochs,
            batch_size=problem.case.rows,
            progress=False,
        )
        place.wait(history)

    return fit
