"""What only looks like an activation or norm must not be taken for one."""

import numpy as np
import pytest
from import_kit import answer, names, rows

from mlpcore import from_torch

torch = pytest.importorskip("torch")


class Function(torch.nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f = f

    def forward(self, x):
        return self.f(x)


def normalized(x, eps=1e-5):
    centered = x - x.mean(1, keepdim=True)
    return centered / ((centered**2).mean(1, keepdim=True) + eps).sqrt()


def softmax(x):
    e = (x - x.amax(1, keepdim=True)).exp()
    return e / e.sum(1, keepdim=True)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: x.clamp(min=0), ["relu"]),
        (lambda x: torch.where(x > 0, x, x * 0.01), ["leaky_relu"]),
        (lambda x: x * (1 + (x / 2**0.5).erf()) / 2, ["gelu"]),
        (normalized, ["layer_norm"]),
        (softmax, ["softmax"]),
        (lambda x: x.clamp(0, 1e4), ["clip"]),
        (lambda x: x.clamp(min=1e-12), ["maximum"]),
        (lambda x: x + 1e-12, ["add"]),
        (lambda x: torch.where(x > 0, x, x * 0.0101), ["greater, multiply, where"]),
        (lambda x: x * (1.702 * x).sigmoid(), ["multiply, sigmoid, multiply"]),
        (lambda x: torch.where((x - 3.33).abs() < 0.01, 0, x), ["Expression"]),
        (lambda x: normalized(x).clamp(-3, 3), ["layer_norm", "clip"]),
        (lambda x: torch.where(x.amax(1, keepdim=True) > 1e8, x, softmax(x)), ["Expression"]),
        (lambda x: softmax(x) + 1e-12, ["softmax", "add"]),
        (lambda x: (x - x.mean(1, keepdim=True)) / (x.std(1, keepdim=True) + 1e-6), ["Expression"]),
    ],
)
def test_likeness(f, expected):
    net, x = from_torch(Function(f), input_shape=40, compile=False), rows(6, 40)
    x[0, :4], x[1, 0] = [3.33, 0, -200, 1e-3], 1e5
    assert names(net) == expected
    np.testing.assert_allclose(net(x), answer(Function(f), x.astype(float)), 2e-5, 1e-6)
