"""The choice of threads, on a pretended machine with a clock of its own."""

import pytest

from mlpcore.backends.cpu.pacing import Pace


class Machine:
    def __init__(self, cores, step_seconds):
        self.cores, self.step_seconds, self.now, self.steps = cores, step_seconds, 0.0, 0
        self.pace = Pace(lambda: self.cores, lambda: self.now)

    def execute(self, steps, threads):
        self.now += steps * self.step_seconds(min(threads, self.cores))
        self.steps += steps
        return 0

    def mean_step(self, seconds, steps_in_a_run):
        began, self.steps, runs = self.now, 0, 0
        while self.now < began + seconds:
            assert self.pace.run(self.execute, steps_in_a_run) == 0
            runs += 1
        assert self.steps == runs * steps_in_a_run
        return (self.now - began) / self.steps


@pytest.mark.parametrize("steps_in_a_run", [1, 7, 64])
@pytest.mark.parametrize(
    ("cores", "step_seconds"),
    [
        (1, lambda threads: 1e-4),
        (2, lambda threads: 1e-4 * threads),
        (2, lambda threads: 1e-3 / threads),
        (12, lambda threads: 1e-4 * (3 / threads + threads / 3)),
        (64, lambda threads: 1e-4 * min(threads, 4)),  # the rest would stay idle
    ],
)
def test_steps_come_within_2_percent_of_the_best_count(cores, step_seconds, steps_in_a_run):
    machine = Machine(cores, step_seconds)
    machine.mean_step(0.5, steps_in_a_run)
    best = min(map(step_seconds, range(1, cores + 1)))
    assert machine.mean_step(2, steps_in_a_run) < 1.02 * best


def test_it_follows_a_machine_that_changes():
    machine = Machine(2, None)
    for seconds in ({1: 1e-4, 2: 3e-4}, {1: 1e-4, 2: 6e-5}, {1: 1e-4, 2: 3e-4}):
        machine.step_seconds = seconds.get
        machine.mean_step(0.5, 20)
        assert machine.mean_step(2, 20) < 1.02 * min(seconds.values())


def test_long_steps_keep_every_thread():
    machine = Machine(8, {8: 0.003}.get)
    assert machine.mean_step(5, 4) == pytest.approx(0.003)


def test_a_failure_in_any_part_of_a_trial_is_reported():
    statuses = iter([0, 0, -1, 0, 0])
    assert Pace(lambda: 2).run(lambda steps, threads: next(statuses), 9) == -1
