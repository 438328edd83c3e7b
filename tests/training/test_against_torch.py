"""From the same weights and batches, in float64."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from training_kit import classes, distance, values

import mlpcore

torch = pytest.importorskip("torch")
nn, optim, F = torch.nn, torch.optim, torch.nn.functional

NORMS = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm, "rms": nn.RMSNorm}
STEPS, BATCH = 200, 16
X, Y = classes(rows=10 * BATCH, features=5)


def pair(norm=None, widths=(5, 12, 7, 3), activation=("gelu", nn.GELU), **options):
    ours = mlpcore.MLP(widths, activation[0], norm, dtype="float64", seed=0, **options)
    layers = []
    for n_in, n_out in pairwise(widths[:-1]):
        layers += [nn.Linear(n_in, n_out), *([NORMS[norm](n_out)] if norm else []), activation[1]()]
    theirs = nn.Sequential(*layers, nn.Linear(*widths[-2:])).double()
    theirs.load_state_dict({key: torch.tensor(a) for key, a in ours.state_dict().items()})
    return ours, theirs


def train(model, optimizers, clip=None, after_step=lambda: None):
    losses = []
    for step in range(STEPS):
        for layer in model:
            if isinstance(layer, nn.BatchNorm1d):
                layer.momentum = max(0.1, 1 / (step + 1))
        rows = slice(step % 10 * BATCH, (step % 10 + 1) * BATCH)
        model.zero_grad()
        loss = F.cross_entropy(model(torch.tensor(X[rows])), torch.tensor(Y[rows]))
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        for optimizer in optimizers:
            optimizer.step()
        after_step()
        losses.append(loss.item())
    return np.reshape(losses, (-1, 10)).mean(axis=1)


def fit(net, optimizer):
    return net.fit(X, Y, "cross_entropy", optimizer, STEPS // 10, BATCH, shuffle=False)


def assert_follows(ours, theirs, within):
    gap = distance(ours.state_dict(), theirs.state_dict())
    print(f"largest difference {gap:.1e}")
    assert gap < within


@pytest.mark.parametrize("norm", [None, *NORMS])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"lr": 0.05}),
        ("SGD", {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.01}),
        ("SGD", {"lr": 0.02, "momentum": 0.9, "nesterov": True}),
        ("Adam", {"lr": 0.003}),
        ("Adam", {"lr": 0.003, "betas": (0.8, 0.9), "eps": 1e-4, "weight_decay": 0.01}),
        ("AdamW", {"lr": 0.003, "weight_decay": 0.1}),
    ],
)
def test_optimizers_and_norms(name, settings, norm):
    ours, theirs = pair(norm)
    history = fit(ours, getattr(mlpcore, name)(**settings))
    losses = train(theirs, [getattr(optim, name)(theirs.parameters(), **settings)])
    # A bias before BatchNorm has a gradient of pure rounding, which Adam divides by ε.
    is_noisy = norm == "batch" and name != "SGD"
    assert_follows(ours, theirs, 1e-8 if is_noisy else 1e-12)
    np.testing.assert_allclose(history.loss, losses, rtol=1e-11)


def test_clipping():
    ours, theirs = pair()
    fit(ours, mlpcore.SGD(0.1, clip=0.3))
    train(theirs, [optim.SGD(theirs.parameters(), 0.1)], clip=0.3)
    assert_follows(ours, theirs, 1e-5)  # PyTorch adds 1e-6 to the norm


@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        (
            mlpcore.OneCycle(0.01, STEPS),
            partial(
                optim.lr_scheduler.OneCycleLR, max_lr=0.01, total_steps=STEPS, cycle_momentum=False
            ),
        ),
        (
            mlpcore.Cosine(0.01, STEPS, final=1e-3),
            partial(optim.lr_scheduler.CosineAnnealingLR, T_max=STEPS, eta_min=1e-3),
        ),
        (
            mlpcore.Warmup(0.01, 50),
            partial(optim.lr_scheduler.LinearLR, start_factor=1 / 50, total_iters=49),
        ),
        (lambda step: 0.01 * 0.99**step, partial(optim.lr_scheduler.ExponentialLR, gamma=0.99)),
    ],
)
def test_schedules(schedule, scheduler):
    ours, theirs = pair()
    fit(ours, mlpcore.AdamW(schedule))
    optimizer = optim.AdamW(theirs.parameters(), 0.01)
    train(theirs, [optimizer], after_step=scheduler(optimizer).step)
    assert_follows(ours, theirs, 1e-12)


def test_muon_as_closely_as_bfloat16_allows():
    ours, theirs = pair()
    start = ours.state_dict()
    fit(ours, mlpcore.Muon(0.002))
    hidden = [theirs[0].weight, theirs[2].weight]
    others = [theirs[0].bias, theirs[2].bias, *theirs[4].parameters()]
    muon = optim.Muon(hidden, 0.002, weight_decay=0.01, adjust_lr_fn="match_rms_adamw")
    train(theirs, [muon, optim.AdamW(others, 0.002)])
    assert_follows(ours, theirs, 0.02 * distance(start, ours.state_dict()))


def test_lbfgs_reaches_the_same_minimum():
    ours, theirs = pair(widths=(5, 3))
    target = np.random.default_rng(0).poisson(np.exp(0.3 * X[:, :3])).astype(float)
    ours.fit(X, target, "poisson", mlpcore.LBFGS())
    limits = {"max_iter": 500, "tolerance_grad": 1e-10, "tolerance_change": 0}
    optimizer = optim.LBFGS(theirs.parameters(), line_search_fn="strong_wolfe", **limits)

    def closure():
        theirs.zero_grad()
        loss = F.poisson_nll_loss(theirs(torch.tensor(X)), torch.tensor(target))
        loss.backward()
        return loss

    optimizer.step(closure)
    assert_follows(ours, theirs, 1e-6)


_, REAL = values(rows=len(X), features=5)
SOFT, CLASS_WEIGHT = np.exp(REAL) / np.exp(REAL).sum(axis=1, keepdims=True), [1.0, 5.0, 0.5]


@pytest.mark.parametrize(
    ("norm", "target", "options", "peer"),
    [
        ("batch", REAL, {"loss": "mse"}, F.mse_loss),
        ("layer", REAL, {"loss": "mae"}, F.l1_loss),
        ("rms", REAL, {"loss": "huber"}, F.huber_loss),
        (None, SOFT, {"loss": "binary_cross_entropy"}, F.binary_cross_entropy_with_logits),
        (None, SOFT, {"loss": "cross_entropy"}, F.cross_entropy),
        (
            None,
            Y,
            {"loss": partial(mlpcore.formulas.cross_entropy, smoothing=0.1)},
            partial(F.cross_entropy, label_smoothing=0.1),
        ),
        (
            None,
            Y,
            {"loss": "cross_entropy", "class_weight": CLASS_WEIGHT},
            partial(F.cross_entropy, weight=torch.tensor(CLASS_WEIGHT).double()),
        ),
    ],
)
def test_gradients(norm, target, options, peer, compile):
    ours, theirs = pair(norm, compile=compile)
    peer(theirs(torch.tensor(X)), torch.tensor(target)).backward()
    expected = {key: weight.grad for key, weight in theirs.named_parameters()}
    assert distance(ours.gradients(X, target, **options), expected) < 1e-13


@pytest.mark.parametrize(
    ("norm", "widths", "activation"),
    [
        ("batch", (5, 9, 3), ("mish", nn.Mish)),
        ("layer", (5, 9, 11), ("silu", nn.SiLU)),
        (None, (5, 9, 1), ("relu", nn.ReLU)),
    ],
)
def test_jacobian(norm, widths, activation, compile):
    ours, theirs = pair(norm, widths, activation, compile=compile)
    theirs.eval()
    expected = torch.autograd.functional.jacobian(lambda x: theirs(x).sum(0), torch.tensor(X))
    np.testing.assert_allclose(ours.jacobian(X), expected.permute(1, 0, 2), atol=1e-13, rtol=0)
