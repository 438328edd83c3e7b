import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from training_kit import distance, everything, small, values, weights

from mlpcore import MLP, SGD, Adam, formulas

X, Y = values()


def test_steps_are_those_of_fit(compile):
    stepped, fitted = (small(norm="batch", dropout=0.2, compile=compile) for _ in range(2))
    for rows in 2 * [slice(25), slice(25, 50), slice(50, 60)]:
        stepped.step(X[rows], Y[rows])
    fitted.fit(X, Y, epochs=2, batch_size=25, shuffle=False)
    assert weights(stepped) == weights(fitted)


def test_gradients_are_what_the_next_step_applies(compile):
    net = small(norm="batch", dropout=0.5, dtype="float64", compile=compile)
    net.step(X, Y, optimizer=SGD(0.1))
    state, before = everything(net), net.state_dict()
    slopes = net.gradients(X, Y)
    assert everything(net) == state
    net.step(X, Y, optimizer=SGD(1))
    assert distance(slopes, {key: before[key] - net.state_dict()[key] for key in slopes}) < 1e-14


def test_inference_follows_every_step():
    net, row = small(), X[0].astype(np.float32)
    for _ in range(4):
        net.step(X, Y, optimizer=SGD(0.3))
        np.testing.assert_allclose(net(row), net.eager(row), atol=1e-5)


def test_each_step_uses_the_loss_that_it_is_given():
    net = small(compile=False)
    given = [formulas.mse, formulas.mae, *(partial(formulas.huber, delta=d) for d in (0.1, 0.2))]
    for loss in 2 * given:
        assert net.step(X, Y, loss, SGD(0)) == pytest.approx(loss(np, net(X), Y).mean())


def test_new_rates_and_batch_sizes_compile_nothing(builds):
    net = small()
    for rows in range(1, 30):
        net.step(X[:rows], Y[:rows], optimizer=Adam(1 / (100 + rows)))
    net.fit(X, Y, batch_size=13)
    assert sum("loss" in graph for graph in builds) == 1


@pytest.mark.parametrize("captured", [np.array(2.5), np.array([2.5, 3.5, 4.5])])
def test_a_captured_value_takes_effect_with_one_more_compilation(captured, compile, builds):
    net, scale = small(compile=compile), captured.copy()
    squares = (net.eager(X) - Y) ** 2

    def loss(xp, output, target):
        return (scale if scale.ndim else float(scale)) * (output - target) ** 2

    for _ in range(20):
        assert net.step(X, Y, loss, SGD(0)) == pytest.approx(np.mean(scale * squares))
        scale *= 1.1
    assert len(builds) == 2


def test_alternating_optimizers_and_layers_keep_their_own_state():
    net, twin = small(), small()
    for _ in range(4):
        for optimizer, train in ((Adam(), "0"), (SGD(0.1, momentum=0.9), ["2"])):
            net.step(X, Y, optimizer=optimizer, train=train)
            twin = twin.copy()  # which keeps nothing bound
            twin.step(X, Y, optimizer=optimizer, train=train)
    assert everything(net) == everything(twin)


def test_steps_from_several_threads_all_count():
    shared, alone = small(), small()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: shared.step(X, Y), range(100)))
    for _ in range(100):
        alone.step(X, Y)
    assert everything(shared) == everything(alone)


def test_a_batch_is_freed_without_waiting_for_the_collector():
    net = MLP([2, 1], compile=False)
    batch = np.ones((4, 2), np.float32)
    alive = weakref.ref(batch)
    gc.disable()
    try:
        net.step({"x": batch}, objective=lambda xp, model, data: xp.mean(model(data["x"])))
        del batch
        assert alive() is None
    finally:
        gc.enable()
