"""What the tests of imports share."""

import re
from itertools import pairwise

import numpy as np

import mlpcore


def rows(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def names(net):
    """Each layer's name, as `print(net)` shows it."""
    return [re.split(r"\s{2,}", line)[2] for line in repr(net).splitlines()[1:]]


def assert_matches(net, x, expected):
    found, expected = net(x.reshape(-1, net.n_in)), np.asarray(expected)
    tolerance = 40 * np.finfo(found.dtype).eps
    size = max(1, np.abs(expected).max())
    np.testing.assert_allclose(found.reshape(expected.shape), expected, 0, tolerance * size)


def assert_saves_and_trains(net, x, folder):
    """It comes back from a file with no code, and both go on to learn alike."""
    x = x.reshape(-1, net.n_in)
    net.save(folder / "net.safetensors")
    loaded = mlpcore.load(folder / "net.safetensors", compile=False)
    np.testing.assert_array_equal(loaded.eager(x), net.eager(x))
    y, optimizer = 0.5 * net.eager(x)[::-1], mlpcore.Adam(3e-3)
    loss = loaded.fit(x, y, loss="mse", optimizer=optimizer, epochs=30, progress=False).loss
    assert np.mean(loss[-5:]) < np.mean(loss[:5])


def randomized(module, seed=0):
    """A PyTorch module in eval mode, with no gain at 1 and no statistic at its start."""
    import torch

    generator = torch.Generator().manual_seed(seed)
    for key, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            noise = torch.randn(tensor.shape, generator=generator, dtype=tensor.dtype)
            spread = noise / max(tensor.shape[-1:] or [1]) ** 0.5
            tensor.copy_(0.5 + noise.abs() if key.endswith("running_var") else spread)
            tensor += tensor.ndim == 1 and key.endswith("weight")
    return module.eval()


def answer(module, x):
    import torch

    with torch.no_grad():
        return module(torch.tensor(x)).numpy()


def generated_module(seed):
    """An nn.Sequential of layers that are all built in here, its width, and the layers' names."""
    from torch import nn

    class Skip(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    activations = {
        "relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "elu": nn.ELU, "selu": nn.SELU,
        "gelu": nn.GELU, "gelu_tanh": lambda: nn.GELU("tanh"), "silu": nn.SiLU, "mish": nn.Mish,
        "softplus": nn.Softplus, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh,
    }  # fmt: skip
    rng = np.random.default_rng(seed)
    widths = rng.integers(3, 12, 5).tolist()
    modules, expected = [], []
    for index, (n_in, n_out) in enumerate(pairwise(widths)):
        name = list(activations)[(4 * seed + index) % len(activations)]
        modules += [nn.Linear(n_in, n_out, bias=bool(rng.integers(3)))]
        modules += [nn.LayerNorm(n_out, eps=10.0 ** -rng.integers(2, 7)), activations[name]()]
        expected += ["Linear", "LayerNorm", name]
        if rng.integers(2):
            modules.append(Skip(nn.Linear(n_out, 5), nn.GELU(), nn.Linear(5, n_out)))
            expected += ["Residual", "Linear", "gelu", "Linear"]
        if rng.integers(2):
            modules.append(nn.BatchNorm1d(n_out, eps=1e-3))
            expected.append("BatchNorm")
    modules += [nn.Linear(widths[-1], 3), nn.LogSoftmax(1) if seed % 2 else nn.Softmax(-1)]
    expected += ["Linear", "log_softmax" if seed % 2 else "softmax"]
    return randomized(nn.Sequential(*modules), seed), widths[0], expected
