"""The demo's data, interleaved spirals, and a picture of what a network makes of them."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from mlpcore.bench.problem import Array

ARMS = 5
TURNS = 1.25
EXTENT = 3.0


def spirals(count: int, seed: int) -> tuple[Array, Array]:
    """Noisy points on the arms of a spiral, and the arm of each."""
    rng = np.random.default_rng(seed)
    arm = rng.integers(ARMS, size=count)
    along = np.sqrt(rng.uniform(0.01, 1, count))  # The root spreads points evenly along an arm.
    angle = 2 * np.pi * (TURNS * along + arm / ARMS)
    points = EXTENT * along[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return (points + rng.normal(0, 0.07, points.shape)).astype(np.float32), arm


def draw(
    net: Callable[[Array], Array], x: Array, arm: Array, losses: Sequence[float], path: Path
) -> None:
    """The class predicted at each point of the plane, under the held-out points; and the loss."""
    from matplotlib.figure import Figure

    edge = 1.1 * EXTENT
    ticks = np.linspace(-edge, edge, 500, dtype=np.float32)
    predicted = net(np.stack(np.meshgrid(ticks, ticks), axis=-1)).argmax(axis=-1)

    figure = Figure(figsize=(10, 5), layout="constrained")
    plane, curve = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    colors = {"cmap": "tab10", "vmin": 0, "vmax": 9}
    plane.imshow(predicted, extent=(-edge, edge) * 2, origin="lower", alpha=0.3, **colors)
    plane.scatter(*x.T, c=arm, s=4, **colors)
    plane.set(title="Predicted arm, and the held-out points", xticks=[], yticks=[])
    curve.semilogy(range(1, len(losses) + 1), losses)
    curve.set(title="Training loss", xlabel="epoch", ylabel="cross-entropy")
    figure.savefig(path, dpi=120)
