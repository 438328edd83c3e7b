"""ONNX's own node tests, from the installed package, for each operator that we accept."""

import re
import warnings
from collections import Counter

import numpy as np
import pytest
from import_kit import assert_matches, names, rows

from mlpcore import ConversionError, from_onnx
from mlpcore.importing.onnx_operators import NAMES

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
from onnx_writing import model_of, node, runtime_answer, written  # noqa: E402


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        found = collect_testcases()
    return [case for case in found if {n.op_type for n in case.model.graph.node} <= NAMES]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


WHOLLY = ["Relu", "Sigmoid", "Tanh", "Elu", "Selu", "Gelu", "LeakyRelu", "PRelu", "Mish", "Swish"]
WHOLLY += ["Celu", "Softplus", "Softsign", "HardSigmoid", "HardSwish", "Erf", "Exp", "Log", "Sqrt"]
# These treat all axes alike, so a case is the same with one more in front: a batch of one row.
ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Pow", "Sum", "Max", "Min", "PRelu", "Clip"}
ELEMENTWISE |= {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
# Exporters use these on weights and shapes, so there they are tested too.
ON_CONSTANTS = {"Concat", "Constant", "ConstantOfShape", "Expand", "Flatten", "Gather", "Reshape"}
ON_CONSTANTS |= {"Shape", "Slice", "Squeeze", "Transpose", "Unsqueeze", "Where"}
ON_CONSTANTS |= {"And", "Or", "Equal"}
ON_CONSTANTS |= {"ReduceL2", "ReduceMax", "ReduceMean", "ReduceSum", "ReduceSumSquare"}


def with_weights(case, first):
    """Its model, with the inputs from `first` on stored in it, and only its first output."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for declared, value in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[first:]:
        array = np.asarray(as_array(value))
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, declared.name))
    del model.graph.output[1:]
    return model


def on_rows(case, operators):
    model = with_weights(case, 1)
    if operators <= ELEMENTWISE:
        axes = model.graph.input[0].type.tensor_type.shape.dim
        axes.insert(0, onnx.TensorShapeProto.Dimension(dim_value=1))
    return model, as_array(case.data_sets[0][0][0])


def on_constants(case, operators):
    """Its result is added to a row of zeros."""
    model, shape = with_weights(case, 0), [1, *as_array(case.data_sets[0][1][0]).shape]
    model.graph.input.append(onnx.helper.make_tensor_value_info("zeros", 11, shape))
    model.graph.node.append(node("Add", ["zeros", model.graph.output[0].name], ["total"]))
    model.graph.output[0].name = "total"
    return model, np.zeros(shape)


def passes(case, model, x, folder):
    """Whether it gives the expected result. It may be refused, but it may not give another."""
    try:
        net = from_onnx(written(model, folder), compile=False)
    except ConversionError as error:
        assert re.match(r"cannot convert (\w+ at node \d+|the input|a model whose)", str(error))
        return False
    expected = np.asarray(as_array(case.data_sets[0][1][0]))
    found = net(np.asarray(x, float).reshape(-1, net.n_in)).reshape(expected.shape)
    with np.errstate(over="ignore"):  # a network gives float32 where the file has 16 bits
        found, expected = found.astype(expected.dtype).astype(float), expected.astype(float)
    np.testing.assert_allclose(found, expected, case.rtol, case.atol, err_msg=case.name)
    return True


def test_node_tests_pass_or_are_refused(cases, tmp_path):
    passed, total = Counter(), Counter()
    for case in cases:
        operators = {each.op_type for each in case.model.graph.node}
        ways = [on_rows] if case.model.graph.input else []
        ways += [on_constants] if operators <= ON_CONSTANTS else []
        name = "spelled out" if "_expanded" in case.name else case.model.graph.node[0].op_type
        results = [passes(case, *way(case, operators), tmp_path) for way in ways]
        total[name] += 1
        passed[name] += any(results)
    print(f"{passed.total()} of {total.total()} node tests pass")
    # Its cases all work along an axis that is not a row's features. See the test below.
    assert {name for name in total if not passed[name]} == {"BatchNormalization"}
    for name in WHOLLY:
        assert passed[name] == total[name] > 0, name
    assert passed.total() >= 0.45 * total.total()


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ([node("ReduceMax", ["x"], ["y"], axes=[1], keepdims=0)], 13),
        ([node("ReduceMean", ["x", "last"], ["y"])], 18),
        ([node("BatchNormalization", ["x", *"abcd"], ["y"], epsilon=0.1)], 15),
        (
            [
                node("Gather", ["x", "last"], ["g"], axis=1),
                node("Concat", ["g", "x"], ["y"], axis=1),
            ],
            13,
        ),
        ([node("Slice", ["x"], ["y"], starts=[1], ends=[-1], axes=[1])], 9),
        ([node("ReduceSumSquare", ["x", "last"], ["y"])], 18),
        ([node("ReduceL2", ["x", "last"], ["n"]), node("Div", ["x", "n"], ["y"])], 18),
        ([node("Cast", ["x"], ["t"], to=9), node("Where", ["t", "a", "x"], ["y"])], 13),
        (
            [
                node("Less", ["low", "low"], ["no"]),
                node("Where", ["no", "x", "a"], ["w"]),
                node("Add", ["w", "x"], ["y"]),
            ],
            13,
        ),
        ([node("Clip", ["x"], ["y"], min=-0.5)], 9),
        ([node("Shape", ["x"], ["s"]), node("Expand", ["a", "s"], ["y"])], 13),
        ([node("Less", ["x", "a"], ["l"]), node("Where", ["l", "b", "x"], ["y"])], 13),
    ],
)
def test_forms_that_the_node_tests_lack(nodes, opset, tmp_path):
    weights = dict(zip("abcd", np.abs(rows(4, 4, seed=1)), strict=True))
    weights |= {"last": [-1], "low": np.float32(0)}
    path, x = written(model_of(nodes, weights, opset=opset), tmp_path), rows(9, 4)
    assert_matches(from_onnx(path), x, runtime_answer(path, x))


def test_a_reduction_of_an_empty_weight_cannot_make_any_amount(tmp_path):
    nodes = [node("ReduceSum", ["empty"], ["s"], axes=[0]), node("Add", ["x", "s"], ["y"])]
    model = model_of(nodes, {"empty": np.zeros((0, 1 << 40), np.float32)}, opset=11)
    with pytest.raises(ConversionError, match="far more numbers"):
        from_onnx(written(model, tmp_path))


def test_the_softmax_of_early_opsets_takes_all_later_axes(tmp_path):
    model = model_of([node("Softmax", ["x"], ["y"])], shape=("rows", 2, 3), opset=11)
    path, x = written(model, tmp_path), rows(9, 2, 3)
    assert_matches(from_onnx(path), x, runtime_answer(path, x))


def test_erfc_as_tf2onnx_writes_it_for_gelu(tmp_path):
    nodes = [
        node("Neg", ["x"], ["n"]),
        node("Mul", ["n", "root"], ["z"]),
        node("Erfc", ["z"], ["e"]),
    ]
    nodes += [node("Mul", ["half", "x"], ["h"]), node("Mul", ["h", "e"], ["y"])]
    weights = {"root": np.float32(0.5**0.5), "half": np.float32(0.5)}
    assert names(from_onnx(written(model_of(nodes, weights, opset=15), tmp_path))) == ["gelu"]
