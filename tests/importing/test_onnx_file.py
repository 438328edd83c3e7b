"""Damaged files give a clear error, and within a cap on memory."""

import os
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from import_kit import names, rows
from memory_kit import memory_below

from mlpcore import ConversionError, FileFormatError, from_onnx
from mlpcore.importing.onnx_operators import NAMES

onnx = pytest.importorskip("onnx")
from onnx_writing import model_of, node, written  # noqa: E402

REFUSALS = ConversionError, FileFormatError
ABSURD = st.sampled_from([-(2**63), -2, -1, 0, 1, 2, 3, 4, 1 << 20, 1 << 31, 1 << 40, 2**63 - 1])


def sound():
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "first"], ["count"], axis=0),
        node("Concat", ["count", "rest"], ["target"], axis=0),
        node("Reshape", ["x", "target"], ["flat"]),
        node("Gemm", ["flat", "w", "b"], ["z"], transB=1, alpha=0.5),
        node("BatchNormalization", ["z", "b", "b", "b", "v"], ["n"], epsilon=0.1),
        node("LayerNormalization", ["n", "v", "b"], ["l"], axis=-1),
        node("Elu", ["l"], ["e"], alpha=0.5),
        node("Add", ["e", "z"], ["r"]),
        node("Softmax", ["r"], ["y"], axis=1),
    ]
    weights = {"w": rows(3, 4), "b": rows(3), "v": rows(3) ** 2, "first": [0], "rest": [-1]}
    return model_of(nodes, weights, shape=("rows", 2, 2))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damaged")
    assert names(from_onnx(written(sound(), folder)))[-1] == "softmax"
    return folder


def refused_or_usable(path):
    """Some damage leaves a valid model, which must then run."""
    with memory_below(200 << 20):
        try:
            net = from_onnx(path, compile=False)
        except REFUSALS as error:
            assert len(str(error)) < 1000
            return
    assert net(np.zeros((2, net.n_in))).shape == (2, net.n_out)


def test_cut_short_anywhere(folder):
    whole, path = sound().SerializeToString(), folder / "cut.onnx"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(FileFormatError, match=r"cut\.onnx"):
            from_onnx(path)


@settings(max_examples=150 * int(os.environ.get("MLPCORE_FUZZ", 1)))
@given(st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 255)), min_size=1, max_size=3))
def test_changed_bytes(folder, changes):
    data = bytearray(sound().SerializeToString())
    for place, byte in changes:
        data[place % len(data)] = byte
    (folder / "changed.onnx").write_bytes(data)
    refused_or_usable(folder / "changed.onnx")


def damage(graph, draw):
    one = draw(st.sampled_from(list(graph.node)))
    tensor = draw(st.sampled_from(list(graph.initializer)))
    values = ["", "x", "unknown", *(t.name for t in graph.initializer)]
    values += [each.output[0] for each in graph.node]
    match draw(st.integers(0, 6)):
        case 0:
            tensor.dims[:] = draw(st.lists(ABSURD, max_size=3))
        case 1:
            tensor.data_type = draw(st.integers(-1, 30))
        case 2:
            sizes = np.array(draw(st.lists(ABSURD, max_size=3)), np.int64)
            tensor.CopyFrom(onnx.numpy_helper.from_array(sizes, tensor.name))
        case 3:
            one.input[:] = draw(st.lists(st.sampled_from(values), max_size=4))
        case 4:
            one.op_type = draw(st.sampled_from(sorted(NAMES)))
            one.ClearField("attribute")
            del one.input[draw(st.integers(1, 3)) :]
        case 5:
            name = draw(st.sampled_from(["axis", "axes", "alpha", "epsilon", "to", "value"]))
            value = draw(ABSURD | st.floats(width=32) | st.lists(ABSURD, min_size=1, max_size=2))
            one.attribute.append(onnx.helper.make_attribute(name, value))
        case 6:
            graph.input[0].type.tensor_type.shape.dim[draw(st.integers(0, 2))].dim_value = draw(
                ABSURD
            )


@settings(max_examples=250 * int(os.environ.get("MLPCORE_FUZZ", 1)))
@given(st.data())
def test_changed_shapes_types_wiring_and_attributes(folder, data):
    model = sound()
    for _ in range(data.draw(st.integers(1, 3))):
        damage(model.graph, data.draw)
    refused_or_usable(written(model, folder))


def chained(operator, count, *others, first="x", **attributes):
    """Each node takes the last one's result, which None stands for among `others` too."""
    values = [first, *(f"h{index}" for index in range(count - 1)), "y"]
    return [
        node(operator, [given, *(other or given for other in others)], [made], **attributes)
        for given, made in pairwise(values)
    ]


def nested_residuals(depth):
    inward = [node("Tanh", [f"in{i}" if i else "x"], [f"in{i + 1}"]) for i in range(depth)]
    outward = [
        node("Add", [f"in{i}" if i else "x", f"out{i + 1}"], [f"out{i}" if i else "y"])
        for i in reversed(range(depth))
    ]
    return [*inward, node("Mul", [f"in{depth}", "v"], [f"out{depth}"]), *outward]


WIDE = ("rows", 1 << 20)
FILLED = node("ConstantOfShape", ["sizes"], ["c"])
GREEDY = {
    "a huge constant": ([FILLED, node("MatMul", ["x", "c"], ["y"])], WIDE, "far more numbers"),
    "a doubling constant": (chained("Concat", 60, None, first="v", axis=0), (1, 4), "far more"),
    "doubling rows": (chained("Concat", 60, None, axis=1), (1, 4), "number of features"),
    "wide norms": (chained("LayerNormalization", 99, "one", "one"), WIDE, "far more numbers"),
    "a wide norm, spelled out": (
        [node("ReduceMean", ["x", "last"], ["m"]), *chained("Sub", 30, "m")],
        ("rows", 400_000),
        "far more numbers",
    ),
    "one weight many times": (chained("MatMul", 5000, "w"), (1, 100), "far more numbers"),
    "an outer sum": ([node("Add", ["row", "column"], ["y"])], (1, 4), "far more numbers"),
    "copies of a view": (
        [node("Transpose", ["w"], [f"t{i}"]) for i in range(2000)]
        + [node("Concat", [f"t{i}" for i in range(2000)], ["y"], axis=0)],
        (1, 4),
        r"Transpose .*far more numbers",
    ),
    "powers of the row count": (
        [node("Shape", ["x"], ["n"], end=1), *chained("Mul", 99, None, first="n")],
        ("rows", 4),
        "number of rows",
    ),
    "a power of a shape": (
        [node("Shape", ["x"], ["n"]), node("Pow", ["n", "sizes"], ["y"])],
        ("rows", 4),
        "number of rows",
    ),
    "many operands": ([node("Sum", ["x"] * 150_001, ["y"])], (1, 4), "150,000 inputs"),
    "a huge input": (chained("Relu", 1), (1, 1 << 40), "at most 1,048,576"),
    "many axes": (chained("Relu", 1), (1,) * 999, "1 to 8 axes"),
    "many nodes": (chained("Relu", 50_001), (1, 4), "over 50,000 nodes"),
    "many layers": (chained("Relu", 10_001), (1, 4), "over 10,000 layers"),
    "a long expression": (chained("Neg", 1001), (1, 4), "steps in an Expression"),
    "deep residuals": (nested_residuals(500), (1, 4), "nested more than 32 deep"),
    "a cycle": ([node("Add", ["x", "y"], ["h"]), node("Relu", ["h"], ["y"])], (1, 4), "no earlier"),
    "a loop on itself": ([node("Add", ["x", "y"], ["y"])], (1, 4), "no earlier result"),
    "a name made twice": ([*chained("Relu", 1), *chained("Tanh", 1)], (1, 4), "a second time"),
    "a wrong shape": ([node("MatMul", ["x", "w"], ["y"])], (1, 4), r"\(100, 100\) does not fit"),
}


@pytest.mark.parametrize("case", GREEDY)
def test_small_files_that_ask_for_much(case, folder):
    nodes, shape, message = GREEDY[case]
    weights = {"sizes": [1 << 20, 1 << 20], "v": rows(4), "one": rows(1), "w": rows(100, 100)}
    weights |= {"last": [-1], "row": rows(9000), "column": rows(9000, 1)}
    path = written(model_of(nodes, weights, shape), folder)
    with memory_below(100 << 20), pytest.raises(REFUSALS, match=message):
        from_onnx(path)


def test_graphs_nested_deep(folder):
    def field(number, payload):
        length, prefix = len(payload), bytearray([number << 3 | 2])
        while length > 127:
            prefix.append(length & 127 | 128)
            length >>= 7
        return bytes([*prefix, length]) + payload

    graph = b""
    for _ in range(2000):  # a graph in an attribute in a node in a graph
        graph = field(1, field(5, field(6, graph)))
    (folder / "deep.onnx").write_bytes(sound().SerializeToString() + field(7, graph))
    with pytest.raises(FileFormatError, match=r"deep\.onnx is damaged"):
        from_onnx(folder / "deep.onnx")


def with_external_weight(folder, dims=(4, 2), **entries):
    model = model_of([node("MatMul", ["x", "w"], ["y"])])
    tensor = model.graph.initializer.add(name="w", dims=dims, data_type=1, data_location=1)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return written(model, folder)


@pytest.fixture
def home(tmp_path):
    """A model's folder, with data in it and data beside it."""
    home = tmp_path / "model"
    (home / "inner").mkdir(parents=True)
    for path in home / "inner" / "data", tmp_path / "outside", tmp_path / "model-2":
        np.arange(10, dtype=np.float32).tofile(path)
    (home / "link").symlink_to(tmp_path / "outside")
    (home / "up").symlink_to(tmp_path)
    (home / "circle").symlink_to(home / "circle")
    os.mkfifo(home / "pipe")
    return home


def test_external_data_at_an_offset(home):
    net = from_onnx(with_external_weight(home, location="inner/data", offset=8))
    np.testing.assert_array_equal(net.state_dict()["0.weight"].T.ravel(), range(2, 10))


@pytest.mark.parametrize(
    "location", ["../outside", "inner/../../outside", "../model-2", "link", "up/outside", None]
)
def test_external_data_outside_the_folder(location, home):
    path = with_external_weight(home, location=location or home.parent / "outside")
    with pytest.raises(FileFormatError, match=r"tensor 'w': .* outside the model's folder"):
        from_onnx(path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"location": "missing"}, "not beside the model"),
        ({"location": "pipe"}, "not beside the model"),
        ({"location": "inner"}, "not beside the model"),
        ({"location": "circle"}, "loop|not beside the model"),
        ({"location": "a\0b"}, "null"),
        ({"offset": 12}, "does not lie within the 40 bytes"),
        ({"offset": -4}, "does not lie within"),
        ({"offset": "soon"}, "invalid literal"),
        ({"length": 40}, "needs 32 bytes"),
        ({"dims": (4, 1 << 40)}, "does not lie within"),
    ],
)
def test_external_data_that_is_not_as_stated(settings, message, home):
    path = with_external_weight(home, **({"location": "inner/data"} | settings))
    with memory_below(10 << 20), pytest.raises(FileFormatError, match=message):
        from_onnx(path)


def test_what_is_no_model_file(home):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        from_onnx(home / "absent.onnx")
    for name in "pipe", "inner":
        with pytest.raises(FileFormatError, match="plain file"):
            from_onnx(home / name)
    with pytest.raises(FileFormatError, match="has opset 999"):
        from_onnx(written(model_of(chained("Relu", 1), opset=999), home))
