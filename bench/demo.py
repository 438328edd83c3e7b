"""`mlpcore demo`: train, test and save a network, with nothing to download."""

from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any

import mlpcore
from mlpcore.bench import hardware
from mlpcore.bench.spirals import ARMS, draw, spirals

WIDTHS = [2, 64, 64, 64, ARMS]
ROWS, HELD_OUT_ROWS = 12_800, 3_000
EPOCHS, BATCH_SIZE = 60, 256


def run(out: Path, device: str) -> None:
    net = mlpcore.MLP(WIDTHS, activation="silu", device=device, seed=0)
    out.mkdir(parents=True, exist_ok=True)
    x, arm = spirals(ROWS, seed=0)
    x_test, arm_test = spirals(HELD_OUT_ROWS, seed=1)
    print(f"Training an MLP {WIDTHS} to tell {ARMS} spirals apart, on {ROWS:,} points", flush=True)

    def timed_fit(epochs: int) -> tuple[Any, float]:
        start = perf_counter()
        history = net.fit(
            x,
            arm,
            loss="cross_entropy",
            optimizer=mlpcore.Adam(2e-3),
            epochs=epochs,
            batch_size=BATCH_SIZE,
            progress=epochs > 1,
        )
        return history, perf_counter() - start

    # The first epoch pays for compiling, so it is timed apart. A second fit continues the first.
    first, first_seconds = timed_fit(1)
    rest, seconds = timed_fit(EPOCHS - 1)
    losses = [*first.loss, *rest.loss]
    steps = (EPOCHS - 1) * ROWS // BATCH_SIZE
    accuracy = (net(x_test).argmax(axis=1) == arm_test).mean()

    print(f"device    {rest.device}: {hardware.find(rest.device).description}")
    print(f"start     {first_seconds:.2f} s for the first epoch, compiling included")
    print(f"speed     {steps:,} steps in {seconds:.2f} s, {seconds / steps * 1e6:,.0f} µs each")
    print(f"loss      {losses[0]:.3f} in the first epoch, {losses[-1]:.3f} in the last")
    print(f"accuracy  {accuracy:.1%} on {HELD_OUT_ROWS:,} held-out points")

    model, picture = out / "spirals.safetensors", out / "spirals.png"
    net.save(model)
    print(f"model     {model} (read it with mlpcore.load)")
    if find_spec("matplotlib") is None:
        print("picture   not drawn: it needs matplotlib (pip install matplotlib)")
    else:
        draw(net, x_test, arm_test, losses, picture)
        print(f"picture   {picture}")
