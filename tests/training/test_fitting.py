import numpy as np
import pytest
from training_kit import Center, Tied, classes, is_finite, small, values, weights

import mlpcore
from mlpcore import SGD, Adam, Linear

X, Y = values()
_, LABELS = classes()


def rows_seen(net, rows, **options):
    """How often an epoch trains on each row, from an embedding that counts."""
    before = net.state_dict()["0.weight"]
    summed = lambda xp, output, target: -output * output.shape[0]  # noqa: E731
    net.fit(np.arange(rows)[:, None], np.zeros(rows), summed, SGD(1), 1, **options)
    return np.round(net.state_dict()["0.weight"] - before)[:rows, 0].tolist()


@pytest.mark.parametrize(("rows", "batch"), [(1, 5), (17, 16), (50, 7), (2500, 2), (40, 1)])
def test_an_epoch_trains_on_every_row_once(rows, batch):
    net = mlpcore.Sequential([mlpcore.Embedding(2500, 1)], n_in=1, seed=0)
    assert rows_seen(net, rows, batch_size=batch) == [1] * rows


def test_the_history_is_the_mean_over_rows_not_batches(compile):
    net, weight = small(compile=compile), np.arange(60.0)
    each = ((net(X) - Y) ** 2).mean(axis=1)
    plain = net.fit(X, Y, optimizer=SGD(0), epochs=2, batch_size=50)
    weighted = net.fit(X, Y, optimizer=SGD(0), epochs=1, batch_size=50, sample_weight=weight)
    assert plain.loss == pytest.approx([each.mean()] * 2)
    assert weighted.loss == pytest.approx([np.average(each, weights=weight)])


@pytest.mark.parametrize(("shuffle", "dropout"), [(True, 0), (False, 0.5)], ids=["order", "masks"])
def test_the_seed_fixes_order_and_masks(shuffle, dropout):
    start, results = small(dropout=dropout).state_dict(), []
    for seed in (1, 1, 2):
        net = small(seed=seed, dropout=dropout)
        net.load_state_dict(start)
        net.fit(X, Y, epochs=2, batch_size=7, shuffle=shuffle)
        results.append(weights(net))
    assert results[0] == results[1] != results[2]


def test_dropout_draws_a_new_mask_for_each_step_and_none_for_validation():
    net = small(dropout=0.5)
    history = net.fit(X, Y, optimizer=SGD(0), epochs=5, validation=(X, Y))
    assert len(set(history.loss)) == 5
    assert history.validation_loss == pytest.approx([np.mean((net(X) - Y) ** 2)] * 5)


def test_batch_statistics_are_biased_in_the_step_and_unbiased_in_the_running_mean(compile):
    net = mlpcore.Sequential([mlpcore.BatchNorm(1)], compile=compile)
    x = np.array([[1.0], [2], [3], [4]])
    assert net.step(x, (x - 2.5) / np.sqrt(1.25), optimizer=SGD(0)) < 1e-9
    state = net.state_dict()
    assert [*state["0.running_mean"], *state["0.running_var"]] == pytest.approx([2.5, 5 / 3])


def test_running_statistics_are_right_after_20_steps(compile):
    net = mlpcore.Sequential([mlpcore.BatchNorm(4), Linear(4, 3)], compile=compile, seed=0)
    net.fit(X + 100, Y, epochs=10, batch_size=30)
    assert abs(net.state_dict()["0.running_mean"] - 100).max() < 0.5
    assert abs(net.activations(X + 100)[0].mean()) < 0.1


@pytest.mark.parametrize("rows", [17, 33])
def test_a_last_row_joins_the_batch_before_it(rows, compile):
    net = mlpcore.Sequential([mlpcore.BatchNorm(4), Linear(4, 3)], compile=compile, seed=0)
    net.fit(X[:rows], Y[:rows], epochs=1, batch_size=16, shuffle=False)
    batch_means = [batch.mean(axis=0) for batch in np.split(X[:rows], range(16, rows - 1, 16))]
    expected = np.mean(batch_means, axis=0)
    np.testing.assert_allclose(net.state_dict()["0.running_mean"], expected, atol=1e-6)
    assert is_finite(net)


def test_a_step_on_one_row_uses_the_running_statistics(compile):
    net = small(norm="batch", compile=compile)
    expected = np.mean((net(X[0]) - Y[0]) ** 2)
    assert net.step(X[0], Y[0]) == pytest.approx(expected, rel=1e-5)
    assert net.state_dict()["1.num_batches_tracked"] == 0


def test_frozen_layers_keep_weights_and_statistics(compile):
    net = mlpcore.MLP([4, 5, 5, 5, 5, 3], norm="batch", seed=0, compile=compile)
    before = weights(net)
    net.fit(X, Y, optimizer=mlpcore.AdamW(), epochs=1, train=["1", "12.bias"])
    changed = {key for key, value in weights(net).items() if value != before[key]}
    assert changed == {key for key in before if key.startswith("1.")} | {"12.bias"}


def test_users_own_activation_layers_and_loss_train(compile):
    def snake(xp, z):
        return z + xp.sin(z) ** 2

    def log_cosh(xp, output, target):
        return xp.log(xp.cosh(output - target))

    layers = [Center(4), Linear(4, 16), mlpcore.Activation(snake), Tied(16, 5), Linear(16, 3)]
    net = mlpcore.Sequential(layers, seed=0, compile=compile)
    before = weights(net)
    net.fit(X + 30, Y, log_cosh, Adam(0.02), epochs=300)
    assert np.mean((net(X + 30) - Y) ** 2) < 0.02 * Y.var()
    assert all(value != before[key] for key, value in weights(net).items())


def test_a_loss_is_recorded_at_each_fit():
    net, scale = small(compile=False), 1

    def loss(xp, output, target):
        return scale * (output - target) ** 2

    first = net.fit(X, Y, loss, SGD(0), epochs=1).loss[0]
    scale = 3
    assert net.fit(X, Y, loss, SGD(0), epochs=1).loss[0] == pytest.approx(3 * first)


@pytest.mark.parametrize(
    ("last", "loss", "y"),
    [
        ("softmax", "cross_entropy", LABELS),
        ("log_softmax", "cross_entropy", LABELS),
        ("sigmoid", "binary_cross_entropy", Y > 0),
    ],
)
def test_cross_entropies_see_logits(last, loss, y):
    plain, ending = small(), small(output_activation=last)
    ending.load_state_dict(plain.state_dict())
    assert plain.fit(100 * X, y, loss).loss == ending.fit(100 * X, y, loss).loss
    assert weights(plain) == weights(ending)


@pytest.mark.parametrize("true", [True, np.True_])
def test_a_callback_sees_each_epoch_and_stops_the_run_with_true(true):
    net, seen = small(), []

    def callback(history):
        seen.append(net(X[0]).tobytes())
        return true if len(history.loss) == 3 else len(seen)

    assert len(net.fit(X, Y, callback=callback).loss) == len(set(seen)) == 3


@pytest.mark.parametrize("optimizer", [SGD(0.1), mlpcore.LBFGS()])
def test_training_reaches_the_weights_after_a_callback_replaced_them(optimizer):
    plain, reloaded = small(), small()
    plain.fit(X, Y, optimizer=optimizer, epochs=4)
    reload = lambda _: reloaded.load_state_dict(reloaded.state_dict())  # noqa: E731
    reloaded.fit(X, Y, optimizer=optimizer, epochs=4, callback=reload)
    assert weights(plain) == weights(reloaded)


@pytest.mark.parametrize("optimizer", [SGD(1e4), SGD(1e3, momentum=0.9), Adam(1e30)])
def test_divergence_says_when_and_keeps_the_last_finite_weights(optimizer, compile):
    net, twin = small(compile=compile), small(compile=compile)
    with pytest.raises(mlpcore.DivergenceError, match=r"diverged in epoch \d+, at step") as caught:
        net.fit(X, Y, optimizer=optimizer, epochs=50, batch_size=20, shuffle=False)
    step = caught.value.step
    assert caught.value.epoch == (step + 2) // 3
    assert is_finite(net)
    batches = list(zip(np.split(X, 3), np.split(Y, 3), strict=True)) * 50
    for x, y in batches[: step - 1]:
        twin.step(x, y, optimizer=optimizer)
    with pytest.raises(mlpcore.DivergenceError, match=f"diverged at step {step}:"):
        twin.step(*batches[step - 1], optimizer=optimizer)
    assert weights(twin) == weights(net)


def test_training_goes_on_after_a_refused_step(compile):
    net, twin = small(compile=compile), small(compile=compile)
    with pytest.raises(mlpcore.DivergenceError):
        net.step(X * 1e30, Y)
    assert net.step(X, Y) == twin.step(X, Y)
    assert weights(net) == weights(twin)


def test_lbfgs_leaves_batch_norm_with_the_statistics_of_all_rows():
    x, net = X + 1000, small(norm="batch", dtype="float64")
    history = net.fit(x, Y, optimizer=mlpcore.LBFGS(), epochs=30)
    hidden, state = net.activations(x)[0], net.state_dict()
    np.testing.assert_allclose(state["1.running_mean"], hidden.mean(axis=0))
    np.testing.assert_allclose(state["1.running_var"], hidden.var(axis=0, ddof=1))
    assert np.mean((net(x) - Y) ** 2) == pytest.approx(history.loss[-1], rel=0.1)
