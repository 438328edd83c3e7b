import numpy as np
import pytest
from training_kit import distance, everything, is_finite, small, values, weights

import mlpcore
from mlpcore import LBFGS, SGD, Adam, AdamW, Muon
from mlpcore.training.snapshot import Snapshot

X, Y = values()


def linear(**options):
    """With `output_itself` as the loss, its gradient is the mean row of x."""
    net = mlpcore.Sequential([mlpcore.Linear(2, 1, bias=False)], **options)
    net.load_state_dict({"0.weight": np.zeros((1, 2))})
    return net


def output_itself(xp, output, target):
    return output


@pytest.mark.parametrize("optimizer", [Adam(), Adam(eps=0), Muon(weight_decay=0), SGD(clip=1)])
def test_a_gradient_of_zero_changes_nothing(optimizer, dtype, compile):
    net = mlpcore.MLP([2, 2, 2], dtype=dtype, compile=compile, seed=0)
    before = weights(net)
    net.fit(np.zeros((4, 2)), np.zeros((4, 2)), optimizer=optimizer, epochs=3)
    assert weights(net) == before


@pytest.mark.parametrize(
    ("gradient", "applied"),
    [([3, 4], [0.6, 0.8]), ([3e30, 4e30], [0.6, 0.8]), ([0.3, 0.4], [0.3, 0.4])],
)
def test_the_clipped_gradient_is_applied(gradient, applied, compile):
    net = linear(compile=compile)
    net.step([gradient], [0.0], output_itself, SGD(1, clip=1))
    np.testing.assert_allclose(-net.state_dict()["0.weight"][0], applied, rtol=1e-6)


def test_state_decays_past_the_subnormal_numbers_to_zero():
    """Arithmetic on subnormal numbers is slow, and rounding would keep them there for ever."""
    for optimizer in (SGD(0.1, momentum=0.9), Adam(betas=(0.9, 0.9))):
        net = linear()
        net.step([[1, 1]], [0.0], output_itself, optimizer)
        net.fit(np.zeros((2000, 2)), np.zeros(2000), output_itself, optimizer, 1, batch_size=1)
        state = Snapshot.of(net._model).arrays
        decayed = [a for name, a in state.items() if name.endswith(("velocity", "mean", "square"))]
        assert decayed
        assert not any(array.view(np.uint32).any() for array in map(abs, decayed))
        assert is_finite(net)


def orthogonalized(matrix):
    """Newton–Schulz leaves the singular vectors, and maps each singular value by a polynomial."""
    u, s, vt = np.linalg.svd(matrix, full_matrices=False)
    s = s / np.linalg.norm(s)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    return u * s @ vt


@pytest.mark.parametrize("nesterov", [True, False])
def test_muon_follows_its_definition_for_200_steps(nesterov):
    net = mlpcore.MLP([4, 9, 6, 3], "tanh", dtype="float64", seed=0)
    twin, w, lr = net.copy(), dict(net.state_dict()), 0.002
    mean, square = dict.fromkeys(w, 0), dict.fromkeys(w, 0)
    for t in range(1, 201):
        twin.load_state_dict(w)
        for key, g in twin.gradients(X, Y).items():
            if key in ("0.weight", "2.weight"):
                mean[key] = 0.95 * mean[key] + g
                direction = g + 0.95 * mean[key] if nesterov else mean[key]
                change = 0.2 * np.sqrt(max(g.shape)) * orthogonalized(direction)
            else:
                mean[key], square[key] = 0.9 * mean[key] + 0.1 * g, 0.999 * square[key] + g**2 / 1e3
                change = mean[key] / (1 - 0.9**t) / (np.sqrt(square[key] / (1 - 0.999**t)) + 1e-8)
            w[key] = w[key] * (1 - lr * 0.01) - lr * change
    net.fit(X, Y, optimizer=Muon(lr, nesterov=nesterov), epochs=200)
    print(f"largest difference {distance(net.state_dict(), w):.1e}")
    assert distance(net.state_dict(), w) < 1e-11


def test_averaging_shows_the_moving_average_of_the_trained_weights(compile):
    plain, averaged = (small(dtype="float64", compile=compile) for _ in range(2))
    mean = plain.state_dict()
    for t in range(1, 21):
        assert averaged.step(X, Y, optimizer=Adam(average=0.8)) == pytest.approx(plain.step(X, Y))
        rate = max(0.2, 1 / t)
        mean = {key: (1 - rate) * mean[key] + rate * w for key, w in plain.state_dict().items()}
        assert distance(averaged.state_dict(), mean) < 1e-14


def test_lbfgs_solves_least_squares_in_any_precision():
    exact = np.linalg.lstsq(np.c_[X, np.ones(len(X))], Y)[0].T
    for dtype, within in (("float32", 1e-3), ("float64", 1e-7)):
        net = mlpcore.MLP([4, 3], dtype=dtype, seed=0)
        history = net.fit(X, Y, optimizer=LBFGS())
        assert (
            distance(net.state_dict(), {"0.weight": exact[:, :4], "0.bias": exact[:, 4]}) < within
        )
        assert history.loss == sorted(history.loss, reverse=True)


def test_lbfgs_steps_back_from_an_overflow():
    net = linear(dtype="float64")
    net.fit([[1000.0, 0.0]], [5.0], "poisson", LBFGS())
    assert np.exp(net([1000.0, 0.0])) == pytest.approx(5)


def test_lbfgs_moves_statistics_and_stops_early():
    net = small(norm="batch", dtype="float64")
    options = {"optimizer": LBFGS(), "validation": 0.3}
    history = net.fit(X + 50, Y, epochs=99, patience=2, **options)
    assert len(history.loss) == history.best_epoch + 3 < 99
    best = small(norm="batch", dtype="float64")
    best.fit(X + 50, Y, epochs=history.best_epoch + 1, **options)
    np.testing.assert_array_equal(net(X), best(X))  # so the statistics went back too
    assert np.mean((net(X + 50) - Y) ** 2) < Y.var()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda net: net.fit(X, Y, optimizer=LBFGS()), "dropout"),
        (lambda net: net.fit([(X, Y)], optimizer=LBFGS()), "not an iterable"),
        (lambda net: net.fit(X, Y, optimizer=LBFGS(), checkpoint="x"), "keeps no checkpoint"),
        (lambda net: net.step(X, Y, optimizer=LBFGS()), "use it with fit"),
    ],
)
def test_what_lbfgs_cannot_do(use, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = small(dropout=0.5)
    before = everything(net)
    with pytest.raises((ValueError, TypeError), match=message):
        use(net)
    assert everything(net) == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SGD(-1), "lr must be at least 0"),
        (lambda: SGD(np.nan), "lr must be"),
        (lambda: SGD("0.1"), "lr must be a number"),
        (lambda: SGD(momentum=1), "momentum must be"),
        (lambda: SGD(nesterov=True), "needs a momentum"),
        (lambda: Adam(betas=0.9), "two numbers"),
        (lambda: Adam(betas=(0.9, 1)), "each of betas"),
        (lambda: AdamW(weight_decay=-1), "weight_decay"),
        (lambda: Muon(clip=0), "clip must be above 0"),
        (lambda: Adam(average=1), "average must be"),
        (lambda: LBFGS(history=0), "history must be"),
        (lambda: small().fit(X, Y, optimizer="adam"), r"such as mlpcore.Adam\(1e-3\)"),
        (lambda: small().fit(X, Y, optimizer=Adam), "must be an instance"),
    ],
)
def test_wrong_settings_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
