"""Files as the real exporters write them."""

import os

import numpy as np
import pytest
from import_kit import (
    answer,
    assert_matches,
    assert_saves_and_trains,
    generated_module,
    names,
    randomized,
    rows,
)
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import mlpcore
from mlpcore import ConversionError, from_onnx

onnx, torch = pytest.importorskip("onnx"), pytest.importorskip("torch")
pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")
from onnx_writing import model_of, node, runtime_answer, written  # noqa: E402

nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
# Before opset 17 LayerNorm is spelled out, before 20 gelu, and before 23 RMSNorm.
EXPORTERS = [(False, 9), (False, 13), (False, 17), (False, 20), (True, 18), (True, 23)]


def exported(module, example, folder, dynamo=False, opset=None, free=True):
    path, settings = folder / "model.onnx", {"dynamo": dynamo, "opset_version": opset}
    if free and dynamo:
        settings["dynamic_shapes"] = ({0: "rows"},)
    elif free:
        settings["dynamic_axes"] = {"x": {0: "rows"}}
    torch.onnx.export(module, (torch.tensor(example),), path, input_names=["x"], **settings)
    return path


@pytest.mark.parametrize(
    ("dynamo", "opset", "seed"),
    [(*each, seed) for each in EXPORTERS for seed in ([each[1] % 3] if each[0] else range(3))],
)
def test_pytorchs_exports_become_built_in_layers(dynamo, opset, seed, tmp_path):
    module, width, expected = generated_module(seed)
    net = from_onnx(exported(module, x := rows(33, width), tmp_path, dynamo, opset), compile=False)
    assert names(net) == expected
    assert_matches(net, x, answer(module, x))


@pytest.mark.parametrize(("dynamo", "opset"), EXPORTERS[1:])
def test_activations_with_settings(dynamo, opset, tmp_path):
    modules = [nn.Linear(6, 5), nn.LeakyReLU(0.3), nn.PReLU(5), nn.ELU(0.4), nn.Softplus(2)]
    modules += [nn.Linear(5, 5), nn.Hardswish(), nn.Softsign(), nn.Hardtanh(-0.1, 0.3)]
    modules += [nn.LayerNorm(5, elementwise_affine=False), nn.LogSigmoid(), nn.Hardsigmoid()]
    modules += [nn.CELU(0.5), nn.RMSNorm(5)] if dynamo else []
    module, x = randomized(nn.Sequential(*modules, nn.Linear(5, 2))), rows(33, 6)
    net = from_onnx(exported(module, x, tmp_path, dynamo, opset), compile=False)
    assert_matches(net, x, answer(module, x))
    assert ("RMSNorm" in names(net)) == dynamo
    assert_saves_and_trains(net, x, tmp_path)


def test_spelled_out_weights_come_exactly(tmp_path):
    module = randomized(nn.Sequential(nn.Linear(6, 5), nn.LayerNorm(5), nn.BatchNorm1d(5)))
    net = from_onnx(exported(module, rows(2, 6), tmp_path, opset=13))
    state = net.state_dict()
    for key, expected in module.state_dict().items():
        if "num_batches" not in key:
            np.testing.assert_array_equal(state[key], expected, strict=True)
    # The file has no count of batches, and yet one batch must not replace the statistics.
    seen = net.activations(x := rows(33, 6))[1].mean(0)
    net.step(x, rows(33, 5), loss="mse", optimizer=mlpcore.SGD(0.1))
    moved = 0.9 * state["2.running_mean"] + 0.1 * seen
    np.testing.assert_allclose(net.state_dict()["2.running_mean"], moved, atol=1e-6)


class Viewing(nn.Sequential):
    def forward(self, x):
        return super().forward(x.view(x.size(0), -1)).squeeze(-1)


@pytest.mark.parametrize(
    ("dynamo", "count", "free"),
    [(False, 1, False), (False, 6, False), (False, 2, True), (True, 1, False)],
)
def test_any_batch_runs_whatever_was_exported(dynamo, count, free, tmp_path):
    module, x = randomized(Viewing(nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 1))), rows(33, 2, 3)
    net = from_onnx(exported(module, x[:count], tmp_path, dynamo, free=free))
    assert names(net) == ["Linear", "tanh", "Linear"]
    assert_matches(net, x, answer(module, x))


@pytest.mark.parametrize("shape", [(6,), (2, 5, 6)])
def test_one_example_or_a_sequence(shape, tmp_path):
    module, x = randomized(nn.Sequential(nn.Linear(6, 4), nn.LayerNorm(4))), rows(3, 7, 6)
    net = from_onnx(exported(module, rows(*shape), tmp_path, opset=13, free=False))
    assert names(net) == ["Linear", "LayerNorm"]
    np.testing.assert_allclose(net(x), answer(module, x), atol=1e-5)


@pytest.mark.parametrize("kind", ["float16", "float64"])
def test_other_floats(kind, tmp_path):
    module = nn.Sequential(nn.Linear(6, 4), nn.Tanh(), nn.LayerNorm(4, eps=2**-10))
    module = randomized(module).to(getattr(torch, kind))
    net = from_onnx(exported(module, rows(2, 6, dtype=kind), tmp_path))
    assert net.dtype == kind.replace("16", "32")
    assert_matches(net, x := rows(33, 6, dtype=float), answer(module.double(), x))


def test_external_data_also_through_the_links_of_a_download_cache(tmp_path):
    module, x = randomized(nn.Sequential(nn.Linear(40, 50), nn.Linear(50, 30))), rows(9, 40)
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    path = exported(module, x, blobs, dynamo=True)
    assert path.stat().st_size < 40 * 50 * 4 < (blobs / "model.onnx.data").stat().st_size
    assert_matches(from_onnx(path), x, answer(module, x))
    for index, file in enumerate(list(blobs.iterdir())):
        (snapshot / file.name).symlink_to(file.rename(blobs / str(index)))
    assert_matches(from_onnx(snapshot / "model.onnx"), x, answer(module, x))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("task", ["two", "words", "many labels", "one number", "two numbers"])
def test_skl2onnx(task, dtype, tmp_path):
    skl2onnx = pytest.importorskip("skl2onnx")
    x = 3 * rows(60, 4, dtype=dtype) + 1
    y = {
        "two": (x[:, 0] > 0).astype(int),
        "words": np.array(["a", "b", "c"] * 20),
        "many labels": x > 0,
        "one number": x[:, 0],
        "two numbers": x[:, :2],
    }[task]
    kind = MLPRegressor if "number" in task else MLPClassifier
    network = kind(hidden_layer_sizes=(7,), activation="tanh", max_iter=3, random_state=0)
    model = make_pipeline(MinMaxScaler(), StandardScaler(), network).fit(x, y)
    options = {MLPClassifier: {"zipmap": False}} if task == "words" else None
    path = written(skl2onnx.to_onnx(model, x[:1], options=options), tmp_path)
    if kind is MLPRegressor:
        net = from_onnx(path, compile=False)
    else:
        with pytest.warns(UserWarning, match=r"leaves out the labels \['(output_)?label'\]"):
            net = from_onnx(path, compile=False)
    assert names(net)[1:4] == ["Linear", "tanh", "Linear"]
    assert_matches(net, x, getattr(model, "predict_proba", model.predict)(x))
    if task == "two":
        net.fit(x, y, loss="cross_entropy", optimizer=mlpcore.Adam(0.03), epochs=40, progress=False)
        assert (net(x).argmax(1) == y).mean() > 0.95
        with pytest.raises(ConversionError, match="ArgMax at node"):
            from_onnx(path, output="output_label")


@pytest.fixture
def keras():
    """On PyTorch, unless KERAS_BACKEND asks for another."""
    os.environ.setdefault("KERAS_BACKEND", "torch")
    return pytest.importorskip("keras")


@pytest.mark.filterwarnings("ignore")
def test_keras(keras, tmp_path):
    layers, given = keras.layers, keras.Input((2, 3))
    h = layers.Dense(5, "relu")(layers.Rescaling(0.3, 0.2)(layers.Flatten()(given)))
    h = layers.Dropout(0.2)(layers.Dense(5, "gelu")(layers.BatchNormalization()(h)))
    h = layers.Add()([h, layers.Dense(5, "swish")(h)])
    h = layers.Dense(5, "mish")(layers.PReLU()(layers.Dense(5)(h)))
    if keras.backend.backend() != "torch":  # on which Keras cannot export it
        h = layers.LayerNormalization()(h)
    model, x = keras.Model(given, layers.Dense(3, "softmax")(h)), rows(33, 2, 3)
    rng = np.random.default_rng(0)
    model.set_weights([rng.uniform(-0.8 * (w.ndim - 1), 1, w.shape) for w in model.get_weights()])
    expected = keras.ops.convert_to_numpy(model(x))
    model.export(tmp_path / "model.onnx", format="onnx", verbose=False)
    net = from_onnx(tmp_path / "model.onnx")
    assert_matches(net, x, expected)
    assert names(net).count("Linear") == 6
    assert {"relu", "gelu", "Residual", "silu", "mish", "softmax"} <= set(names(net))
    assert_saves_and_trains(net, x, tmp_path)


def test_a_stable_baselines_policy_exported_as_its_manual_shows(tmp_path):
    policy = pytest.importorskip("stable_baselines3").PPO("MlpPolicy", "Pendulum-v1").policy

    class Exportable(nn.Module):
        def __init__(self):
            super().__init__()
            self.policy = randomized(policy)

        def forward(self, observation):
            return self.policy(observation, deterministic=True)

    path, x = exported(Exportable(), rows(1, 3), tmp_path, opset=17), rows(33, 3)
    actions, values, _ = (each.name for each in onnx.load(path).graph.output)
    with pytest.raises(ConversionError, match="output= must name one of"):
        from_onnx(path)
    for index, output in enumerate([actions, values]):
        net = from_onnx(path, output=output)
        assert names(net) == ["Linear", "tanh", "Linear", "tanh", "Linear"]
        assert_matches(net, x, runtime_answer(path, x, index))


def test_our_own_exports_come_back(tmp_path):
    hidden = ["gelu", "silu", "leaky_relu"]
    for norm in "batch", "layer", "rms":
        net = mlpcore.MLP([4, 5, 6, 7, 3], hidden, norm, output_activation="softmax", seed=0)
        net.to_onnx(tmp_path / "ours.onnx")
        back = from_onnx(tmp_path / "ours.onnx", compile=False)
        assert names(back) == names(net)
        assert_matches(back, x := rows(9, 4), net.eager(x))


def test_a_product_that_is_used_with_and_without_its_bias(tmp_path):
    nodes = [node("MatMul", ["x", "w"], ["p"]), node("Add", ["p", "b"], ["q"])]
    nodes += [node("Gemm", ["q", "w", "p"], ["y"], alpha=2.0, beta=0.5)]
    path = written(model_of(nodes, {"w": rows(4, 4), "b": rows(4)}), tmp_path)
    assert_matches(from_onnx(path), x := rows(9, 4), runtime_answer(path, x))


def test_whole_numbers_come_in_only_through_a_cast(tmp_path):
    nodes = [node("Cast", ["x"], ["f"], to=1), node("Sigmoid", ["f"], ["y"])]
    net = from_onnx(written(model_of(nodes, dtype=onnx.TensorProto.INT64), tmp_path))
    assert net([0, 0, 0, 0]).tolist() == [0.5] * 4
    halved = model_of([node("Div", ["x", "two"], ["y"])], {"two": 2}, dtype=onnx.TensorProto.INT64)
    with pytest.raises(ConversionError, match=r"the input 'x': .* not INT64"):
        from_onnx(written(halved, tmp_path))


WEIGHTS = {"w": rows(4, 4), "v": rows(4), "yes": True, "half": np.float32(0.5), "zero": 0}
REFUSED = {
    r"Conv at node 0 \('first'\): this operator": [node("Conv", ["x", "w"], ["y"], "first")],
    r"Relu .*domain 'com.example'": [node("Relu", ["x"], ["y"], domain="com.example")],
    r"Relu .*attribute 'alpha' is not supported": [node("Relu", ["x"], ["y"], alpha=0.1)],
    r"Elu .*'alpha' has the wrong type": [node("Elu", ["x"], ["y"], alpha=[0.1] * 4)],
    r"Relu .*too many positional": [node("Relu", ["x", "x"], ["y"])],
    r"Gemm .*not transposed": [node("Gemm", ["x", "w"], ["y"], transA=1)],
    r"MatMul .*depends on the input": [node("MatMul", ["x", "x"], ["y"])],
    r"MatMul .*does not depend on the input": [node("MatMul", ["w", "x"], ["y"])],
    r"Softmax .*axes \[0\]": [node("Softmax", ["x"], ["y"], axis=0)],
    r"Gelu .*unknown approximation": [node("Gelu", ["x"], ["y"], approximate="fast")],
    r"Cast .*not INT32": [node("Cast", ["x"], ["y"], to=onnx.TensorProto.INT32)],
    r"Dropout .*at inference too": [node("Dropout", ["x", "half", "yes"], ["y"])],
    r"first output of LayerNormalization": [node("LayerNormalization", ["x", "v"], ["n", "y"])],
    r"Div at node 3: it computes with the number of rows": [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "zero"], ["count"]),
        node("Cast", ["count"], ["divisor"], to=1),
        node("Div", ["x", "divisor"], ["y"]),
    ],
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_operation_and_its_place(message, tmp_path):
    with pytest.raises(ConversionError, match=message):
        from_onnx(written(model_of(REFUSED[message], WEIGHTS), tmp_path))


def test_a_fixed_batch_that_is_as_long_as_a_row_is_not_taken_for_one(tmp_path):
    for nodes in [node("Softmax", ["x"], ["y"], axis=0)], [node("Add", ["x", "column"], ["y"])]:
        with pytest.raises(ConversionError, match="at node 0"):
            from_onnx(written(model_of(nodes, {"column": rows(4, 1)}, shape=(4, 4)), tmp_path))


def test_inputs_that_a_network_cannot_take(tmp_path):
    model = model_of([node("Add", ["x", "mean"], ["y"])])
    model.graph.input.add().name = "mean"
    with pytest.raises(ConversionError, match=r"the inputs \['x', 'mean'\]"):
        from_onnx(written(model, tmp_path))
    with pytest.raises(ConversionError, match="last axis must have a fixed length"):
        from_onnx(written(model_of([node("Relu", ["x"], ["y"])], shape=("a", "b")), tmp_path))
