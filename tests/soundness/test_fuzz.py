"""A share of the generated networks, and proof that the check can fail."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and mprotect")

# Each fault is planted in the code generator, and must end the check as it says.
PLANTED = """
from mlpcore.backends.cpu.tile import Tile
from soundness import fuzz, guards
import numpy as np, mlpcore

def kind(layout, node):
    if node not in layout.buffers:
        return "scratch"
    name = layout.buffers[node].name
    if name is None:
        return "packed" if node.op == "panels" else "intermediate"
    if name.startswith("0.weight"):
        return "state" if "/" in name else "weight"
    return name

def overrun(target, at_end, apart):
    def check(seed):
        anywhere = Tile.anywhere

        def shifted(tile, node, row, column=0):
            if kind(tile.layout, node) == target:
                column = tile.f.add(column, 1 if at_end else -1)
            return anywhere(tile, node, row, column)

        Tile.anywhere = shifted
        guards.install(at_end, apart)
        net, x = mlpcore.MLP([32, 32, 32], device="cpu"), np.ones((192, 32), np.float32)
        net(x)
        net.step(x, x, loss="mse", optimizer=mlpcore.Adam())

    return check

fuzz.warm_up()
"""
KINDS = ["x", "y", "weight", "state", "packed", "intermediate", "scratch"]


def test_networks_between_guard_pages_match_the_interpreter(run, tmp_path):
    (tmp_path / "log").write_text("seed 9: ok\nseed 3: FAILED\n")
    source = "import sys; from soundness import fuzz; sys.exit(fuzz.main('0 10 --log log'.split()))"
    *seeds, summary = run(source).splitlines()
    assert seeds == [f"seed {seed}: ok" for seed in range(9)]
    assert summary.startswith("10 of 10 match")


def test_an_overrun_by_one_element_is_caught_in_each_kind_of_buffer(run):
    source = f"""
for target in {KINDS}:
    print(*(fuzz.outcome(0, overrun(target, at_end, True)) for at_end in (True, False)), sep="\\n")
print(fuzz.outcome(0, overrun("scratch", False, False)))
print(fuzz.outcome(0, overrun("nothing", True, True)))
"""
    found = run(PLANTED + source).splitlines()
    assert found == ["FAILED by SIGSEGV"] * (2 * len(KINDS) + 1) + ["ok"]


def test_a_slightly_wrong_answer_is_caught(run):
    source = """
from mlpcore.backends.cpu import ir
exact = ir.literal
ir.literal = lambda scalar, n: exact(scalar, n * 1.001 if scalar in ("float", "double") else n)
print(fuzz.outcome(0))
"""
    assert run(PLANTED + source) == "FAILED"
