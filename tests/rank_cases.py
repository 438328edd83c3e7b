"""Ways to train on several ranks. Run by `mpiexec`, it writes what each rank made of each."""

import pickle
import signal
import sys
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from gpu_support import stand_in
from training_kit import Center, classes, everything, values

import mlpcore
from mlpcore import MLP, SGD, Adam, Group, Muon, Sequential, derivative
from mlpcore.backends.cpu import threads
from mlpcore.backends.cpu.runtime import runtime
from mlpcore.training.mpi import MPIRanks

X, LABELS = classes(61)
TARGETS = values(61)[1]
WEIGHTS = np.random.default_rng(1).random(61) * (np.arange(61) > 11)  # the first rows have none
IDS = np.column_stack([np.arange(61) % 7, X[:, :3]])


def network(**options):
    return MLP([4, 8, 3], **{"dtype": "float64", "seed": 0, "compile": False} | options)


def stack(*layers, **options):
    return Sequential(layers, **{"dtype": "float64", "seed": 0, "compile": False} | options)


class Peak(mlpcore.Layer):
    """Sees the batch's largest values, where they are, and its length."""

    def forward(self, xp, weights, h):
        return h

    def forward_training(self, xp, weights, h, key):
        place = xp.astype(xp.argmax(h, axis=0), h.dtype)
        return h - xp.max(h - 100, axis=0) / 100 + place / h.shape[0], {}


def spread(xp, m, d):
    x, y = d["rows"]
    errors = m(x) - y
    return xp.var(errors) + xp.max(xp.abs(errors)) + xp.sum(xp.min(errors, axis=0) ** 2)


@dataclass
class Case:
    """Rank r holds the next `shards[r]` rows."""

    make: object
    options: dict = field(default_factory=dict)
    shards: tuple = (25, 36)
    x: object = field(default_factory=lambda: X)

    def fit(self, net, rows, **more):
        options = {"optimizer": SGD(0.05, momentum=0.5), "batch_size": 12, "epochs": 2}
        options |= self.options | more
        if "objective" in options:
            return net.fit({"rows": (self.x[rows], TARGETS[rows])}, **options)
        if "sample_weight" in options:
            options["sample_weight"] = options["sample_weight"][rows]
        return net.fit(self.x[rows], LABELS[rows], "cross_entropy", **options)

    def rows_of(self, rank):
        return np.arange(self.shards[rank]) + sum(self.shards[:rank])


def normed(**options):
    return lambda: network(norm="batch", dropout=0.25, **options)


def embedded():
    return stack(mlpcore.Embedding(7, 3, columns=[0]), mlpcore.Linear(6, 3), compile=True)


def own_layers():
    return stack(mlpcore.Linear(4, 5), Center(5), Peak(), mlpcore.Linear(5, 3))


TRAINING = {
    "compiled": Case(normed(compile=True)),
    "float32": Case(normed(compile=True, dtype="float32")),
    "very unequal": Case(normed(compile=True), shards=(58, 3)),
    "one row": Case(normed(), shards=(1, 60)),
    "one batch": Case(normed(), {"batch_size": 1000}),
    "a row a batch": Case(network, {"batch_size": 1, "epochs": 1}),
    "three ranks": Case(normed(), {"epochs": 1}, shards=(17, 2, 42)),
    "weighted": Case(network, {"sample_weight": WEIGHTS, "class_weight": "balanced"}, (12, 49)),
    "muon": Case(
        lambda: MLP([4, 6, 6, 3], dtype="float64", seed=0, compile=False),
        {"optimizer": Muon(0.02, clip=0.1)},
    ),
    "schedule": Case(network, {"optimizer": Adam(mlpcore.Cosine(0.01, 9), average=0.9)}),
    "frozen": Case(normed(), {"train": ["0", "4"]}),
    "embedding": Case(embedded, x=IDS),
    "own layers": Case(own_layers, shards=(59, 2)),
    "objective": Case(lambda: network(compile=True), {"objective": spread}, shards=(4, 57)),
}


def trained(case, comm, **more):
    net = case.make()
    history = case.fit(net, case.rows_of(comm.rank), comm=comm, **more)
    return outcome(net, history)


def outcome(net, history):
    return {"weights": net.state_dict(), "history": history, "bits": everything(net)}


def own(comm, array, first=25):
    if comm is None:
        return array
    return array[first:] if comm.rank else array[:first]


def fit(ranks, net=None, **options):
    """By default in one batch. Without `ranks`, on all rows in one process."""
    net = network() if net is None else net
    given = {"x": own(ranks, X), "y": own(ranks, LABELS), "loss": "cross_entropy", "epochs": 3}
    return outcome(net, net.fit(**given | {"batch_size": 61, "comm": ranks} | options))


def physics(xp, m, d):
    residual = derivative(m.u, 1)(d["inside"]) - m.nu * derivative(m.u, 0, 0)(d["inside"])
    edge, known = d["edge"]
    return xp.mean(residual**2) + d["share"] * xp.mean((m.u(edge) - known) ** 2)


def solved(inside, edge, **options):
    model = Group(u=network(activation="tanh"), nu=0.1)
    data = {"inside": X[inside], "edge": (X[edge], TARGETS[edge]), "share": 2}
    model.fit(data, objective=physics, batch_size=8, epochs=2, shuffle=False, **options)
    return model.state_dict()


HELD = classes(9001, seed=2)
HELD_WEIGHTS = np.random.default_rng(3).random(9001)


def wide():
    """So wide that its validation set is taken in pieces."""
    return MLP([4, 1024, 1024, 3], seed=0)


def thread_limit(comm):
    seen = []

    def look(*_):
        seen.append(int(runtime()._slots[threads.SLOT.index("threads")]))

    fit(comm, epochs=1, callback=look)
    look()
    return seen


def on_a_card(comm):
    with pytest.MonkeyPatch.context() as patch:
        stand_in.install(patch)
        net = network(norm="batch", dropout=0.25, device="cuda")
        return fit(comm, net, validation=[own(comm, a[:9], 4) for a in HELD])


def asked_thrice():
    answers = iter([False, False, True])
    return lambda: next(answers)


def fail(*_):
    raise KeyError("no such thing")


def interrupted(comm):
    """Ctrl-C reaches one rank between two sums of its third step."""
    net, usual, heard = network(norm="batch"), MPIRanks.combine, []

    def combine(*arguments):
        if comm.rank and net._model.clock.step == 3 and not heard:
            heard.append(True)
            signal.raise_signal(signal.SIGINT)
        usual(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MPIRanks, "combine", combine)
        fit(comm, net, epochs=9, optimizer=SGD(0.1))
    return outcome(net, mlpcore.History())


def between_steps(comm, event):
    """It comes from the schedule of one rank, just before the third step."""
    net = network()

    def rate(step):
        if comm.rank and step == 2:
            event()
        return 0.1

    with pytest.raises((KeyboardInterrupt, KeyError, RuntimeError)):
        fit(comm, net, optimizer=SGD(rate))
    return outcome(net, mlpcore.History())


def failed_twice(comm):
    """A future raises the very same exception each time that it is asked."""
    future = Future()
    future.set_exception(OSError("no such thing"))
    call = on(1, callback=lambda _: future.result())
    with pytest.raises(OSError):
        call(comm)
    call(comm)


def meddled(comm):
    net = network()
    fit(comm, net, callback=lambda _: net.blend(network(seed=1), 0.5 * comm.rank))


def on(rank, **options):
    """A fit in which one rank has these options."""
    return lambda comm: fit(comm, **(options if comm.rank == rank else {}))


def with_objective(make, **data):
    return lambda c: fit(c, x={"x": own(c, X)} | data, y=None, loss=None, objective=make(c))


def neighbours(xp, m, d):
    return xp.mean(xp.take(m(d["x"]), xp.arange(d["x"].shape[0]) - 1, axis=0) * m(d["x"]))


def taught(comm):
    teacher = network(seed=comm.rank)
    return lambda xp, m, d: xp.mean((m(d["x"]) - teacher(d["x"])) ** 2)


def paired(comm, rows, first):
    return {"rows": (own(comm, X[-rows:], first), own(comm, TARGETS[-rows:], first))}


EARLY = {"optimizer": Adam(0.3), "epochs": 30, "patience": 2, "class_weight": "balanced"}
OTHERS = {
    "early stopping": lambda c: fit(c, validation=[own(c, a[:40], 1) for a in HELD], **EARLY),
    "validation in pieces": lambda c: fit(
        c,
        wide(),
        epochs=1,
        optimizer=SGD(0),
        validation=[own(c, a, 1) for a in (*HELD, HELD_WEIGHTS)],
    ),
    "validation on the batch": lambda c: fit(
        c, y=None, loss=None, objective=spread, x=paired(c, 61, 25), validation=paired(c, 9, 4)
    ),
    "fraction": lambda c: fit(c, validation=0.2, optimizer=SGD(0), epochs=1),
    "rows": lambda c: fit(c, rows=own(c, np.arange(61) % 3 > 0)),
    "entries": lambda c: solved(own(c, np.arange(24), 12), own(c, np.arange(10), 5), comm=c),
    "own seeds": lambda c: fit(c, network(seed=c.rank, dropout=0.25)),
    "no seeds": lambda c: fit(c, network(seed=None, dropout=0.25), batch_size=9, validation=0.2),
    "callback": on(1, callback=lambda history: len(history.loss) == 2),
    "stop": lambda c: fit(c, batch_size=9, shuffle=False, stop=asked_thrice() if c.rank else None),
    "threads": thread_limit,
    "card": on_a_card,
    "interrupted": interrupted,
    "Ctrl-C between steps": lambda c: between_steps(c, lambda: signal.raise_signal(signal.SIGINT)),
    "error between steps": lambda c: between_steps(c, fail),
}
# Each with the kind of error that every rank must raise, and some of its words.
ERRORS = {
    "NaN": (on(1, x=X[25:] * np.nan), ValueError, "finite numbers"),
    "empty shard": (on(0, x=X[:0], y=LABELS[:0]), ValueError, "x is empty"),
    "bad option": (on(1, batch_size=0), ValueError, "batch_size"),
    "text": (on(1, y=["a"] * 36), TypeError, "y must hold real numbers"),
    "no weight": (lambda c: fit(c, sample_weight=own(c, np.zeros(61))), ValueError, "weight 0"),
    "one row to split": (
        lambda c: fit(c, rows=[0] if c.rank else None, validation=0.5),
        ValueError,
        "one row",
    ),
    "widths": (lambda c: fit(c, MLP([4, 5 + c.rank, 3])), ValueError, "shapes of their weights"),
    "activations": (on(1, net=network(activation="tanh")), ValueError, "the layers"),
    "epochs": (on(1, epochs=4), ValueError, "epochs: rank 0 has 3, and rank 1 has 4"),
    "batch sizes": (on(0, batch_size=7), ValueError, "differ in batch_size"),
    "rates": (on(1, optimizer=Adam(0.5)), ValueError, "differ in optimizer"),
    "columns": (on(1, sample_weight=np.ones(36)), ValueError, "differ in the columns"),
    "class weights": (
        lambda c: fit(c, class_weight={0: 1 + c.rank}),
        ValueError,
        "differ in class_weight",
    ),
    "validation": (on(0, validation=0.2), ValueError, "differ in validation"),
    "checkpoint": (on(1, checkpoint="run"), ValueError, "differ in having a checkpoint"),
    "no folder": (lambda c: fit(c, checkpoint="missing/run"), OSError, "no folder"),
    "captured number": (
        with_objective(lambda c: lambda xp, m, d: (2 + c.rank) * xp.mean(m(d["x"]))),
        ValueError,
        "captures",
    ),
    "captured network": (with_objective(taught), ValueError, "differ in their weights"),
    "meddling callback": (meddled, ValueError, "differ in their weights"),
    "failing callback": (on(1, callback=fail), (KeyError, RuntimeError), "no such thing"),
    "the same error again": (failed_twice, OSError, "no such thing"),
    "failing schedule": (
        lambda c: fit(c, optimizer=SGD(lambda i: fail() if i == 2 * c.rank > 0 else 0.1)),
        (KeyError, RuntimeError),
        "no such thing",
    ),
    "divergence": (lambda c: fit(c, optimizer=SGD(1e200)), mlpcore.DivergenceError, "diverged"),
    "neighbours": (with_objective(lambda c: neighbours), ValueError, "cannot pick rows"),
    "LBFGS": (lambda c: fit(c, optimizer=mlpcore.LBFGS()), TypeError, "LBFGS runs in one"),
    "iterable": (on(1, x=[(X, LABELS)], y=None), TypeError, "not an iterable"),
    "ensemble": (
        lambda c: mlpcore.Ensemble([network(), network()]).fit(X, X[:, :3], comm=c),
        TypeError,
        "one process",
    ),
    "no communicator": (lambda c: fit(c, comm="world"), TypeError, "intracommunicator"),
}


def main():
    from mpi4py import MPI

    comm, found = MPI.COMM_WORLD, {}
    for name, case in TRAINING.items():
        if len(case.shards) == comm.size:
            found[name] = trained(case, comm, shuffle=False)
    if comm.size == 2:
        for name, (call, *_) in ERRORS.items():
            try:
                found[name] = call(comm)
            except Exception as error:
                found[name] = error
        # After all those errors, the ranks are still in step.
        found |= {name: call(comm) for name, call in OTHERS.items()}
        found["shuffled"] = trained(TRAINING["compiled"], comm)
        found["by itself"] = fit(MPI.COMM_SELF, x=X, y=LABELS, batch_size=9)
    elif (pair := comm.Split(comm.rank == 1, -comm.rank)).size == 2:
        found["two of three"] = fit(pair, network(norm="batch"), optimizer=SGD(0.1))
    Path(sys.argv[1], f"rank {comm.rank}").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main()
