"""Real compilation for two cards. It needs Triton, but no driver."""

import ast
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mlpcore
from mlpcore.backends import programs
from mlpcore.backends.cuda import scale, toolchain
from mlpcore.backends.cuda.fitting import MOST_SPILLED_BYTES
from mlpcore.backends.cuda.plan import Card
from mlpcore.backends.cuda.planner import make_plan
from mlpcore.backends.cuda.scale import Scale
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, Rows

A100, H100 = Card(80, 163 << 10), Card(90, 227 << 10)
both_cards = pytest.mark.parametrize("target", [A100, H100], ids=["sm_80", "sm_90"])
ROWS = Rows()
LONG = Scale(frozenset({(ROWS, scale.LONG)}))


def forward(*description, **options):
    return mlpcore.MLP(*description, device="cpu", seed=0, **options)._architecture().forward


def plan_of_call(graph, target, precision="full"):
    return make_plan(graph, target, LONG, precision, standing=frozenset(graph.inputs()) - {"x"})


def assert_fits(plan, target):
    for launch in plan.setup + plan.launches:
        binary = launch.binary
        assert binary.cubin.startswith(b"\x7fELF")
        assert binary.shared_bytes <= target.shared_bytes
        assert 0 < binary.registers <= min(255, 65536 // binary.threads)
        assert binary.spilled_bytes <= MOST_SPILLED_BYTES
        passed = [8] * len(launch.buffers) + [4] * len(launch.counts) + [8, 8]
        assert list(binary.parameter_bytes) == passed


@both_cards
def test_a_narrow_network_is_one_kernel_that_stores_only_its_output(target):
    plan = plan_of_call(forward([32, 64, 64, 64, 64, 4]), target)
    assert_fits(plan, target)
    assert len(plan.launches) == 1
    assert {buffer.name for buffer in plan.buffers if buffer.rows.axis == ROWS} == {"x", "y"}


@both_cards
@pytest.mark.parametrize("precision", ["full", "tf32", "bf16"])
def test_a_wide_network_is_a_kernel_for_each_product(target, precision):
    plan = plan_of_call(forward([784, 1024, 10]), target, precision)
    assert_fits(plan, target)
    assert len(plan.launches) == 2 + (precision == "bf16")  # which first rounds its input


@pytest.mark.parametrize(
    ("target", "norm", "dtype", "long"),
    [
        (A100, "layer", "float32", False),
        (H100, "batch", "float32", True),
        (H100, None, "float64", False),
    ],
)
def test_training_steps_fit(monkeypatch, target, norm, dtype, long):
    built = []

    def build(graph, place, compiled, state, in_place=frozenset()):
        built.append((graph, in_place))
        return programs.Interpreted(graph, place, in_place)

    monkeypatch.setattr(programs, "build", build)
    net = mlpcore.MLP([20, 100, 3], "gelu", norm, dropout=0.1, dtype=dtype, device="cpu", seed=0)
    x = np.random.default_rng(0).standard_normal((6, 20))
    net.fit(x, np.arange(6) % 3, loss="cross_entropy", epochs=1, progress=False)
    graph, in_place = next(each for each in built if each[1])
    sequences = frozenset(name for name in graph.inputs() if name.startswith("order/"))
    assert_fits(
        make_plan(graph, target, LONG if long else Scale(), "full", in_place, sequences), target
    )


@pytest.mark.parametrize(("target", "dtype"), [(A100, "float64"), (H100, "float32")])
def test_every_operation_compiles(target, dtype):
    x, index = prim.input_("x", (ROWS, 3), dtype), prim.input_("index", (ROWS, 1), "int64")
    binary = {"add", "subtract", "multiply", "divide", "maximum", "minimum", "copysign"}
    binary |= {"atan2", "pow", *prim.COMPARISONS}
    graph = Graph(
        {
            op: prim.elementwise(op, x, *[prim.reduce("max", x, 0)] * (op in binary))
            for op in sorted(prim.FLOAT_ONLY | prim.ARITHMETIC | prim.COMPARISONS)
        }
    )
    graph |= {op: prim.elementwise(op, index, index) for op in sorted(prim.BITWISE)}
    graph |= {f"as {other}": prim.astype(x, other) for other in prim.DTYPES}
    graph["moved"] = prim.transpose(prim.scatter_add(prim.concat([x, x]), index, 5))
    graph["picked"] = prim.columns(prim.gather(graph["moved"], index), [2, 0])
    plan = make_plan(graph, target, Scale())
    assert all(launch.binary.shared_bytes <= target.shared_bytes for launch in plan.launches)
    assert {buffer.name for buffer in plan.buffers} >= graph.keys()


def test_what_is_too_large_for_a_card_is_made_smaller():
    graph, small = forward([128, 128, 128]), Card(80, 40 << 10)
    assert len(make_plan(graph, Card(80, 1 << 30), Scale()).launches) == 1
    plan = make_plan(graph, small, Scale())
    assert_fits(plan, small)
    assert len(plan.launches) == 2


def test_choices_come_from_the_disk_the_second_time(monkeypatch):
    graph, small = forward([128, 128, 128]), Card(80, 40 << 10)
    first = make_plan(graph, small, Scale())
    toolchain.binary.cache_clear()
    monkeypatch.setattr(toolchain, "_compiled", lambda request: pytest.fail("it compiled again"))
    assert make_plan(graph, small, Scale()) == first


def test_threads_take_turns_to_parse(monkeypatch):
    inside, overlapped, parse = threading.Lock(), [], ast.parse

    def watched(*arguments, **keywords):
        overlapped.append(inside.locked())
        with inside:
            time.sleep(0.02)
            return parse(*arguments, **keywords)

    def compile_one(number):
        total = "tl.sum(tl.load(p + tl.arange(0, 16)), 0)"
        text = f"def kernel(p):\n    tl.store(p, {total} + {number})\n"
        return toolchain._compiled(toolchain.Request(text, (("float32", False),), 1, 1, 255, 80))

    compile_one(9)  # which imports Triton
    monkeypatch.setattr(ast, "parse", watched)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(compile_one, range(3)))
    assert len(overlapped) >= 6 and not any(overlapped)
