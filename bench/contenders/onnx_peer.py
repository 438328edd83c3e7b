"""ONNX Runtime, given the fused operators and every graph optimisation."""

from typing import Any

import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job, Unsupported, repeated_calls
from mlpcore.bench.problem import Layer, Problem
from mlpcore.bench.workloads import NORMS

# Layer kind -> operator, its weights in order, its attributes.
_OPERATORS: dict[str, tuple[str, tuple[str, ...], dict[str, Any]]] = {
    "linear": ("Gemm", ("weight", "bias"), {"transB": 1}),
    "batch": ("BatchNormalization", ("weight", "bias", "running_mean", "running_var"), {}),
    "layer": ("LayerNormalization", ("weight", "bias"), {}),
    "rms": ("RMSNormalization", ("weight",), {}),
    "identity": ("Identity", (), {}),
    "relu": ("Relu", (), {}),
    "leaky_relu": ("LeakyRelu", (), {"alpha": 0.01}),
    "elu": ("Elu", (), {}),
    "selu": ("Selu", (), {}),
    "gelu": ("Gelu", (), {}),
    "gelu_tanh": ("Gelu", (), {"approximate": "tanh"}),
    "mish": ("Mish", (), {}),
    "softplus": ("Softplus", (), {}),
    "sigmoid": ("Sigmoid", (), {}),
    "tanh": ("Tanh", (), {}),
    "sin": ("Sin", (), {}),
    "softmax": ("Softmax", (), {}),
    "log_softmax": ("LogSoftmax", (), {}),
}


def prepare(problem: Problem, hardware: Hardware, one_thread: bool = False) -> Job:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1 if one_thread else hardware.threads
    try:
        session = onnxruntime.InferenceSession(
            _model(problem).SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
    except NoKernel:  # Many operators have none for float64.
        raise Unsupported from None
    outputs = [session.get_outputs()[0].name]
    return Job(repeated_calls(lambda x: session.run(outputs, {"h0": x})[0], problem.x))


def _model(problem: Problem) -> Any:
    rows, widths = problem.case.rows, problem.workload.widths
    last = f"h{len(problem.layers)}"
    element = helper.np_dtype_to_tensor_dtype(problem.x.dtype)
    graph = helper.make_graph(
        [node for layer in problem.layers for node in _nodes(layer)],
        problem.workload.name,
        [helper.make_tensor_value_info("h0", element, [rows, widths[0]])],
        [helper.make_tensor_value_info(last, element, [rows, widths[-1]])],
        [numpy_helper.from_array(value, key) for key, value in problem.weights.items()],
    )
    # The oldest formats that have the operators, so that older runtimes read them too.
    opsets = [helper.make_opsetid("", 23 if problem.workload.norm == "rms" else 20)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets)
    )


def _nodes(layer: Layer) -> list[Any]:
    source, result = f"h{layer.position}", f"h{layer.position + 1}"
    if layer.kind == "silu":  # The runtime fuses this pair itself.
        gate = layer.key("gate")
        return [
            helper.make_node("Sigmoid", [source], [gate]),
            helper.make_node("Mul", [source, gate], [result]),
        ]
    operator, weights, attributes = _OPERATORS[layer.kind]
    if layer.kind in NORMS:
        attributes = {"epsilon": layer.epsilon}
    return [helper.make_node(operator, [source, *map(layer.key, weights)], [result], **attributes)]
