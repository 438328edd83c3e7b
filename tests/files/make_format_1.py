"""What format-1.safetensors holds. Never write that file again: later releases must open it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import mlpcore as m

PATH = Path(__file__).with_name("format-1.safetensors")
X = np.array([[0, 0.5], [1, -1.5], [2, 2.0], [1, 0.25]], np.float32)
Y = np.array([[1.0], [0.0], [-1.0], [0.5]], np.float32)


@dataclass
class Snake(m.Layer):
    width: int
    power: int = 2

    def init(self, rng):
        return {"rate": np.ones(self.width)}

    def forward(self, xp, weights, h):
        return h + xp.sin(weights["rate"] * h) ** self.power


if __name__ == "__main__":
    inner = [m.LayerNorm(4), m.Activation("gelu"), m.Dropout(0.25), m.Linear(4, 4, bias=False)]
    layers = [
        m.Embedding(3, 2, [0]),
        m.Linear(3, 4, False),
        m.BatchNorm(4),
        Snake(4),
        m.Residual(inner),
    ]
    net = m.Sequential([*layers, m.RMSNorm(4), m.Linear(4, 1)], seed=0, device="cpu")
    net.fit(X, Y, "mse", m.Adam(0.01), epochs=5, progress=False)
    net.save(PATH)
    print(net(X).ravel().tolist())
    net.step(X, Y, "mse", m.Adam(0.01))
    print(net(X).ravel().tolist())
