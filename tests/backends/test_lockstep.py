"""A graph that is cut at its crossings gives each process the results of the whole batch."""

import numpy as np
import pytest
from gpu_support.fixtures import card, machine  # noqa: F401

from mlpcore.backends import lockstep, programs
from mlpcore.backends.dispatch import CPU, to_host
from mlpcore.backends.graph import namespace as xp
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.cutting import count_name, cut, first_name
from mlpcore.backends.graph.nodes import Graph, Rows
from mlpcore.backends.graph.recorded import placeholder

ROWS = Rows()
X = np.random.default_rng(0).standard_normal((21, 3)).astype(np.float32) - 5


def crossings():
    x = placeholder("x", (ROWS, 3), "float32")
    centered, place = x - xp.mean(x, axis=0), xp.arange(ROWS)[:, None]
    return Graph(
        centered=centered.node,
        peak=xp.max(x, axis=0).node,
        peak_at=xp.argmax(x, axis=0).node,
        any_high=xp.any(x > -3.5, axis=0).node,
        product=prim.matmul("tn", centered.node, centered.node),
        scattered=prim.scatter_add(x.node, (place & 1).node, 2),
    )


def expected(own):
    centered = X - X.mean(axis=0)
    return {
        "centered": centered[own],
        "peak": [X.max(axis=0)],
        "peak_at": [X.argmax(axis=0)],
        "any_high": [(X > -3.5).any(axis=0)],
        "product": centered.T @ centered,
        "scattered": [X[0::2].sum(axis=0), X[1::2].sum(axis=0)],
    }


class Replayed:
    """One process of two, which hears what the other said in its last run."""

    def __init__(self):
        self.said, self.heard = [], []

    def combine(self, op, values):
        self.said.append(values.copy())
        if self.heard:
            values[:] = getattr(np, op)([values, self.heard[len(self.said) - 1]], axis=0)


def check(place, compiled, split):
    owns, teams, frames = [slice(0, split), slice(split, len(X))], [Replayed(), Replayed()], []
    for own, team in zip(owns, teams, strict=True):
        rows = len(X[own])
        arrays = {"x": X[own] if rows else np.full((1, 3), np.nan, np.float32)}
        arrays[count_name(ROWS)], arrays[first_name(ROWS)] = np.int64([[[len(X)]], [[own.start]]])
        program = lockstep.Program(team.combine, crossings(), place, compiled, frozenset())
        frames.append(program.bind({k: place.put(v) for k, v in arrays.items()}, {ROWS: rows}))
    for _ in program.pieces:  # each round gets one more piece right
        for team, frame in zip(teams, frames, strict=True):
            team.said = []
            frame.run()
        teams[0].heard, teams[1].heard = teams[1].said, teams[0].said
    for own, frame in zip(owns, frames, strict=True):
        for name, value in expected(own).items():
            if len(value):
                np.testing.assert_allclose(to_host(frame.arrays[name]), value, atol=1e-4)


@pytest.mark.parametrize("split", [0, 1, 17])
def test_on_the_cpu(compile, split):
    check(CPU, compile, split)


def test_in_any_library(place):
    check(place, False, 17)


def test_on_a_card(card, compile, monkeypatch, tmp_path):  # noqa: F811
    if compile:
        pytest.importorskip("triton")
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    check(card, compile and programs.Everywhere(), 17)


def test_crossings_that_wait_for_no_other_travel_together():
    x = placeholder("x", (ROWS, 3), "float32")
    spread = xp.sum((x - xp.sum(x, axis=0)) * xp.sum(x * x, axis=0), axis=0)
    assert [len(piece.crossings) for piece in cut(Graph(spread=spread.node))] == [2, 1, 0]
