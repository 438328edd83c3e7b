import numpy as np
import pytest
from training_kit import small, values, weights

from mlpcore import SGD, Cosine, OneCycle, Warmup

X, Y = values()


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (Warmup(1, 4), {0: 0.25, 3: 1, 99: 1}),
        (Cosine(1, 12, warmup=2, final=0.2), {0: 0.5, 1: 1, 2: 1, 7: 0.6, 12: 0.2, 99: 0.2}),
        (OneCycle(1, 10), {0: 0.04, 1: 0.52, 2: 1, 9: 4e-6, 99: 4e-6}),
        (OneCycle(1, 2, rise=0), {0: 1, 1: 4e-6}),
    ],
)
def test_rates(schedule, rates):
    assert {step: schedule(step) for step in rates} == pytest.approx(rates)


def test_each_step_gets_its_rate_and_a_new_schedule_starts_at_zero():
    scheduled, by_hand = small(), small()
    first, second = Cosine(0.1, 6), Warmup(0.2, 3)
    for schedule, steps in ((first, range(3)), (second, range(3)), (first, range(3, 6))):
        scheduled.fit(X, Y, optimizer=SGD(schedule), epochs=1, batch_size=20, shuffle=False)
        for step, x, y in zip(steps, np.split(X, 3), np.split(Y, 3), strict=True):
            by_hand.step(x, y, optimizer=SGD(schedule(step)))
    assert weights(scheduled) == weights(by_hand)


@pytest.mark.parametrize("rate", [1, np.float32(1), np.array(1.0)])
def test_a_function_may_give_any_kind_of_number(rate):
    scheduled, constant = small(), small()
    scheduled.step(X, Y, optimizer=SGD(lambda step: rate))
    constant.step(X, Y, optimizer=SGD(1.0))
    assert weights(scheduled) == weights(constant)


@pytest.mark.parametrize("wrong", [-1.0, np.nan, np.inf, None, "0.1", [0.1]])
def test_a_wrong_rate_is_named_with_its_step(wrong):
    optimizer = SGD(lambda step: wrong if step == 2 else 0.1)
    with pytest.raises((ValueError, TypeError), match="the schedule's rate at step 2 must be"):
        small().fit(X, Y, optimizer=optimizer)


@pytest.mark.parametrize(
    "make",
    [lambda: Warmup(1, 0), lambda: Cosine(1, 5, warmup=5), lambda: OneCycle(1, 9, rise=1)],
)
def test_impossible_schedules_are_refused(make):
    with pytest.raises(ValueError, match="must be"):
        make()
