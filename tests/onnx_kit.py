"""Exports, checked and then run by ONNX Runtime."""

import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def session(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def exported(model, folder, literal=False):
    """A network or an ensemble as a function that ONNX Runtime computes."""
    model.to_onnx(folder / "model.onnx", literal)
    running = session(folder / "model.onnx")
    return lambda x: running.run(["output"], {"input": x})[0]


def operators(folder):
    return [each.op_type for each in onnx.load(folder / "model.onnx").graph.node]
