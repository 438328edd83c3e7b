"""Launch plans, with a pretended compiler."""

import pickle

import pytest
from gpu_support.stand_in import pretend_binary

import mlpcore
from mlpcore.backends.cuda import scale, toolchain
from mlpcore.backends.cuda.plan import Card
from mlpcore.backends.cuda.planner import make_plan
from mlpcore.backends.cuda.scale import Scale
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.nodes import Graph, Rows

CARD, LONG = Card(90, 100_000), Scale(frozenset({(Rows(), scale.LONG)}))
pytestmark = pytest.mark.usefixtures("machine")


def forward(widths, **options):
    return mlpcore.MLP(widths, device="cpu", seed=0, **options)._architecture().forward


def test_a_plan_is_plain_data():
    def leaves(value):
        return [x for item in value for x in leaves(item)] if isinstance(value, tuple) else [value]

    plan = make_plan(forward([5, 300, 2], norm="layer"), CARD, Scale())
    assert set(map(type, leaves(plan))) <= {bool, int, str, bytes, type(None), Rows}
    assert pickle.loads(pickle.dumps(plan)) == plan


def test_no_name_reaches_the_source():
    x = prim.input_("secret input", (Rows("secret axis"), 3), "float32")
    plan = make_plan(Graph({"secret output": prim.reduce("sum", x, 0)}), CARD, Scale())
    assert b"tl.load" in plan.launches[0].binary.cubin
    assert not any(b"secret" in launch.binary.cubin for launch in plan.launches)


def test_a_deep_network_takes_turns_with_two_buffers():
    plan = make_plan(forward([200] * 9), CARD, Scale())
    assert len(plan.launches) == 8
    assert sum(buffer.name is None for buffer in plan.buffers) == 2


def test_a_wide_norm_adds_one_launch():
    assert len(make_plan(forward([9, 512, 512], norm="layer"), CARD, Scale()).launches) == 3


def test_inner_rows_of_any_width_begin_at_whole_vectors():
    plan = make_plan(forward([5, 333, 131, 2]), CARD, Scale())
    assert {buffer.width for buffer in plan.buffers if buffer.name is None} == {336, 132}


def test_tiles_are_halved_until_few_registers_spill(monkeypatch):
    def binary(request):
        return pretend_binary(request, spilled_bytes=9999 * ("[32, 16]" not in request.text))

    monkeypatch.setattr(toolchain, "binary", binary)
    graph = forward([9, 9])
    (launch,) = make_plan(graph, CARD, LONG, standing=frozenset(graph.inputs()) - {"x"}).launches
    assert launch.parts[0].per == 32


def test_spills_are_accepted_in_the_end_but_a_lack_of_shared_memory_is_not(monkeypatch):
    monkeypatch.setattr(toolchain, "binary", lambda r: pretend_binary(r, spilled_bytes=9999))
    assert len(make_plan(forward([9, 9, 9]), CARD, Scale()).launches) == 2
    with pytest.raises(mlpcore.DeviceError, match="shared memory"):
        make_plan(forward([9, 9, 9]), Card(90, 1000), Scale())


def test_a_kernel_that_overflows_tensor_memory_is_split(monkeypatch):
    def binary(request):
        return pretend_binary(request)._replace(tensor_columns=80 * request.text.count("tl.dot"))

    monkeypatch.setattr(toolchain, "binary", binary)
    assert len(make_plan(forward([9] * 5), CARD, Scale()).launches) == 2


def test_a_cubin_with_other_parameters_is_refused(monkeypatch):
    def binary(request):
        usual = pretend_binary(request)
        return usual._replace(parameter_bytes=usual.parameter_bytes[:-1])

    monkeypatch.setattr(toolchain, "binary", binary)
    with pytest.raises(RuntimeError, match="other parameters"):
        make_plan(forward([9, 9]), CARD, Scale())
