"""How much faster single-threaded ranks train the `tabular` workload than one does.

    mpiexec -n 2 python examples/ranks_speed.py

Each rank gives 1,024 rows to a batch, and speed is rows a second. While rank 0 trains alone, the
others sleep. The two ways take turns, and the medians are compared.
"""

import argparse
import os
import statistics
import time

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
from mpi4py import MPI

import mlpcore

WIDTHS, ROWS = [100, 256, 256, 256, 10], 1024


def rows_a_second(net, x, labels, comm):
    began = time.perf_counter()
    net.fit(x, labels, "cross_entropy", epochs=2, batch_size=ROWS * comm.size, comm=comm)
    return 2 * len(x) * comm.size / (time.perf_counter() - began)


def meet_asleep(comm):
    """A plain barrier spins, and would slow a rank on the same physical core."""
    arrived = comm.Ibarrier()
    while not arrived.Test():
        time.sleep(0.01)
    comm.Barrier()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--batches", type=int, default=64, help="in an epoch")
    parser.add_argument("--rounds", type=int, default=7)
    arguments, world = parser.parse_args(), MPI.COMM_WORLD
    rng = np.random.default_rng(world.rank)
    x = rng.standard_normal((arguments.batches * ROWS, WIDTHS[0]), np.float32)
    labels = x[:, : WIDTHS[-1]].argmax(axis=1)
    single, shared = (mlpcore.MLP(WIDTHS, norm="batch", device="cpu", seed=0) for _ in range(2))

    alone, together = [], []
    for _ in range(1 + arguments.rounds):  # the first compiles
        if world.rank == 0:
            alone.append(rows_a_second(single, x, labels, MPI.COMM_SELF))
        meet_asleep(world)
        together.append(rows_a_second(shared, x, labels, world))
    if world.rank == 0:
        one, several = statistics.median(alone[1:]), statistics.median(together[1:])
        print(f"1 rank: {one:,.0f} rows a second")
        print(
            f"{world.size} ranks: {several:,.0f} rows a second, {several / one:.2f} times as fast"
        )


if __name__ == "__main__":
    main()
