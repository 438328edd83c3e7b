"""Finds the diffusivity k in the heat equation u_t = k u_xx from noisy readings. Needs SciPy."""

import argparse

import numpy as np

from mlpcore import LBFGS, MLP, Group, derivative

DIFFUSIVITY, NOISE = 0.1, 0.002


def heat(xp, model, data):
    p, (sensors, readings) = data["inside"], data["measured"]
    residual = derivative(model.u, 1)(p) - model.k * derivative(model.u, 0, 0)(p)
    return xp.mean(residual**2) + xp.mean((model.u(sensors) - readings) ** 2)


def recover(seed):
    """The diffusivity that fits 200 readings at points (x, t), from a guess five times too high."""
    rng = np.random.default_rng(seed)
    sensors = rng.random((200, 2))
    x, t = sensors[:, :1], sensors[:, 1:]
    readings = np.sin(np.pi * x) * np.exp(-DIFFUSIVITY * np.pi**2 * t)
    readings += rng.normal(0, NOISE, readings.shape)

    model = Group(u=MLP([2, 16, 16, 1], "tanh", dtype="float64", seed=seed), k=0.5)
    data = {"inside": rng.random((512, 2)), "measured": (sensors, readings)}
    model.fit(data, objective=heat, optimizer=LBFGS(), epochs=1000)
    return float(model.k)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    print(f"diffusivity {recover(parser.parse_args().seed):.5f}, truly {DIFFUSIVITY}")
