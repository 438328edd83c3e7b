"""Small ONNX files, written by hand."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

node = helper.make_node


def model_of(nodes, weights=None, shape=("rows", 4), opset=20, dtype=onnx.TensorProto.FLOAT):
    """The nodes lead from "x" to "y"."""
    stored = [numpy_helper.from_array(np.asarray(a), name) for name, a in (weights or {}).items()]
    x = helper.make_tensor_value_info("x", dtype, shape)
    y = helper.make_tensor_value_info("y", dtype, None)
    graph = helper.make_graph(nodes, "model", [x], [y], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def written(model, folder):
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def runtime_answer(path, x, output=0):
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: x})[output]
