"""Solves −Δu = 2π² sin πx sin πy on the unit square, with u = 0 on its edge. Needs SciPy."""

import argparse

import numpy as np

from mlpcore import LBFGS, MLP, derivative


def solution(net):
    """The factor is 0 on the edge, so the boundary condition holds for any weights."""

    def u(p):
        x, y = p[:, :1], p[:, 1:]
        return 16 * x * (1 - x) * y * (1 - y) * net(2 * p - 1)

    return u


def poisson(xp, net, data):
    u, p = solution(net), data["points"]
    source = 2 * xp.pi**2 * xp.sin(xp.pi * p[:, :1]) * xp.sin(xp.pi * p[:, 1:])
    return xp.mean((derivative(u, 0, 0)(p) + derivative(u, 1, 1)(p) + source) ** 2)


def solve(seed):
    """The relative L2 error of the solution, on a grid that training never saw."""
    net = MLP([2, 16, 16, 1], "tanh", dtype="float64", seed=seed)
    points = np.random.default_rng(seed).random((1024, 2))
    net.fit({"points": points}, objective=poisson, optimizer=LBFGS(), epochs=1500)

    ticks = np.linspace(0, 1, 101)
    grid = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
    exact = np.sin(np.pi * grid).prod(axis=1, keepdims=True)
    return np.linalg.norm(solution(net)(grid) - exact) / np.linalg.norm(exact)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    print(f"relative L2 error {solve(parser.parse_args().seed):.1e}")
