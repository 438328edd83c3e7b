"""Train on Fashion-MNIST with mlpcore, or with `--torch` by the same recipe in PyTorch.

The seconds run from building the network to its last step, so they include compiling.
"""

import argparse
import gzip
import math
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

WIDTHS = [784, 256, 256, 10]
EPOCHS, BATCH = 16, 128
PEAK_RATE, RISE, WEIGHT_DECAY = 4e-3, 0.15, 0.1
DROPOUT, SMOOTHING = 0.1, 0.1


def read(folder, part):
    """The square roots of the pixels, which bring out faint ones, and the labels."""

    def numbers(name, header_bytes):
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    pixels = numbers("images-idx3", 16).reshape(-1, 784)
    return np.sqrt(pixels, dtype=np.float32), numbers("labels-idx1", 8).astype(np.int64)


def train_mlpcore(x, y, steps, seed):
    import mlpcore

    began = time.perf_counter()
    net = mlpcore.MLP(WIDTHS, norm="batch", dropout=DROPOUT, device="cpu", seed=seed)
    loss = partial(mlpcore.formulas.cross_entropy, smoothing=SMOOTHING)
    optimizer = mlpcore.AdamW(mlpcore.OneCycle(PEAK_RATE, steps, RISE), weight_decay=WEIGHT_DECAY)
    net.fit(x, y, loss, optimizer, EPOCHS, BATCH)
    return net, time.perf_counter() - began


def train_torch(x, y, steps, seed):
    import torch
    from torch import nn

    torch.manual_seed(seed)
    torch.optim.AdamW([torch.zeros(1)])  # the first optimizer imports more of PyTorch
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    began = time.perf_counter()
    net = nn.Sequential()
    for n_in, n_out in pairwise(WIDTHS[:-1]):
        net.extend([nn.Linear(n_in, n_out), nn.BatchNorm1d(n_out)])
        net.extend([nn.ReLU(inplace=True), nn.Dropout(DROPOUT)])
        nn.init.kaiming_normal_(net[-4].weight)
    net.append(nn.Linear(*WIDTHS[-2:]))
    nn.init.xavier_uniform_(net[-1].weight)
    optimizer = torch.optim.AdamW(net.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, PEAK_RATE, steps, pct_start=RISE, cycle_momentum=False
    )
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            logits = net(x.index_select(0, rows))
            nn.functional.cross_entropy(logits, y[rows], label_smoothing=SMOOTHING).backward()
            optimizer.step()
            schedule.step()
    seconds = time.perf_counter() - began
    net.eval().requires_grad_(False)
    return lambda images: net(torch.from_numpy(images)).numpy(), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", action="store_true", help="train with PyTorch")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--validate", action="store_true", help="score on the last 10,000 training images"
    )
    parser.add_argument(
        "--data",
        type=Path,
        default="/usr/share/datasets/fashion-mnist",
        help="the folder with the four .gz files (default: that of Debian's dataset-fashion-mnist)",
    )
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"there is no folder {options.data}: pass --data")

    x, y = read(options.data, "train")
    if options.validate:
        (x, held_x), (y, held_y) = np.split(x, [-10_000]), np.split(y, [-10_000])
    else:
        held_x, held_y = read(options.data, "t10k")
    mean, deviation = x.mean(axis=0), x.std()
    train = train_torch if options.torch else train_mlpcore
    steps = EPOCHS * math.ceil(len(x) / BATCH)
    predict, seconds = train((x - mean) / deviation, y, steps, options.seed)
    accuracy = np.mean(predict((held_x - mean) / deviation).argmax(axis=1) == held_y)
    print(
        f"{'validation' if options.validate else 'test'} accuracy {accuracy:.2%} in {seconds:.1f} s"
    )


if __name__ == "__main__":
    main()
