"""Ctrl-C is heard between native calls, so each of them must be short."""

import gc
import itertools
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import mlpcore
from mlpcore.backends.cpu import program
from mlpcore.backends.graph.interpreter import Interpreter
from mlpcore.training.epochs import ArrayEpochs
from mlpcore.training.evaluation import Evaluation

SCRIPT = """
import signal
import numpy as np
import mlpcore

signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.random.default_rng(0).standard_normal((2000, 16)).astype(np.float32)
net = mlpcore.MLP([16, 512, 512, 16], seed=0)
try:
    net.fit(x, x, epochs=10**6, callback=lambda history: print(flush=True), {options})
except KeyboardInterrupt:
    np.testing.assert_allclose(net(x), net.eager(x), atol=1e-3, equal_nan=False)
    assert np.isfinite(net.step(x, x))
    print("usable")
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGINT")
@pytest.mark.parametrize(
    "options", ["", "optimizer=mlpcore.LBFGS(3)", "validation=(x.repeat(20, 0),) * 2"]
)
def test_ctrl_c_leaves_a_usable_network(options):
    command = [sys.executable, "-c", SCRIPT.format(options=options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=120)[0].split() == ["usable"]
        finally:
            process.kill()


def test_an_interrupted_interpreter_counts_the_steps_that_it_took(monkeypatch):
    net, x, calls = mlpcore.MLP([1, 1], compile=False), np.zeros((100, 1)), itertools.count(1)
    interpret = Interpreter.__call__

    def interrupted(*arguments):
        if next(calls) == 7:
            raise KeyboardInterrupt
        return interpret(*arguments)

    monkeypatch.setattr(Interpreter, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        net.fit(x, x, batch_size=1, shuffle=False)
    assert net._model.clock.step == 7  # with the one that was begun


@pytest.fixture(scope="module")
def large():
    """A problem with a million weights, and its data."""
    x = np.zeros((20_000, 4), np.float32)
    problem = mlpcore.MLP([4, 1000, 1000, 4])._problem(x, "mse", None, None)
    return problem, problem.dataset(x, x)


@pytest.mark.parametrize(("optimizer", "most"), [(mlpcore.Adam(), 50), (mlpcore.Muon(), 1)])
def test_the_update_counts_toward_the_length_of_a_call(large, optimizer, most):
    assert ArrayEpochs(*large, optimizer, 1, True).tables.capacity <= most


@pytest.mark.parametrize(("training", "most"), [(False, 5000), (True, 1500)])
def test_whole_data_sets_are_evaluated_in_short_calls(large, training, most):
    problem, data = large
    task = problem.task(data, training)
    assert Evaluation(problem, task, data, problem.model.placement.home).piece_rows <= most


def test_ctrl_c_just_before_a_run_moves_no_schedule_past_steps_not_taken(monkeypatch):
    def fit(net):
        x, optimizer = np.ones((8, 1)), mlpcore.SGD(lambda step: 0.01 * (1 + step))
        return lambda: net.fit(x, x, optimizer=optimizer, epochs=1, batch_size=2, shuffle=False)

    def interrupted(frame, steps, run=program.Frame.run):
        signal.raise_signal(signal.SIGINT)
        run(frame, steps)

    ours, calm = (mlpcore.MLP([1, 1], device="cpu", seed=0) for _ in range(2))
    epoch, calm_epoch = fit(ours), fit(calm)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(program.Frame, "run", interrupted)
        epoch()
    signal.signal(signal.SIGINT, usual)
    epoch(), calm_epoch(), calm_epoch()
    assert ours.state_dict()["0.bias"] == calm.state_dict()["0.bias"]


def test_no_finalizer_runs_python_that_could_lose_an_interrupt():
    """An exception in one is printed and dropped."""
    net, x = mlpcore.MLP([5, 9, 5], seed=0), np.ones((3, 5), np.float32)
    weights, called = net.state_dict(), set()

    def work():
        net.load_state_dict(weights)
        net.step(net(x), x)
        net.fit(x, x, epochs=1)

    work()
    gc.collect()
    sys.setprofile(lambda frame, event, argument: called.add(frame.f_code.co_qualname))
    try:
        work()
    finally:
        sys.setprofile(None)
    assert "Frame.run" in called
    assert not [name for name in called if re.search(r"__del__|finalize\.|Weak.*remove", name)]
