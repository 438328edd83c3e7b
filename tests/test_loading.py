"""Networks come back from files as they were, and only with the code that they had."""

import json

import numpy as np
import pytest
from files.make_format_1 import PATH, Snake, X, Y
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from textbook import generated

import mlpcore as m


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.safetensors"


@pytest.mark.parametrize("seed", range(8))
def test_round_trip(seed, path):
    _, net, draw = generated(seed)
    net.save(path)
    loaded, x = m.load(str(path)), draw(5)
    np.testing.assert_array_equal(loaded(x), net(x), strict=True)
    assert repr(loaded) == repr(net)
    assert load_file(path).keys() == net.state_dict().keys()


def test_a_file_of_format_1_still_opens_and_trains_on(compile):
    net = m.load(PATH, code=[Snake], compile=compile)
    np.testing.assert_allclose(net(X).ravel(), [0.925461, 0.140009, 0.594895, 0.756821], atol=1e-5)
    net.step(X, Y, "mse", m.Adam(0.01))
    np.testing.assert_allclose(net(X).ravel(), [0.938911, 0.149175, 0.433999, 0.750319], atol=1e-5)


def leaky(xp, z):
    return xp.where(z > 0, z, 0.1 * z)


@pytest.mark.parametrize(
    "code", [leaky, [Snake, leaky], {"f": leaky}, [lambda xp, z: xp.maximum(z, z / 10)]]
)
def test_code_that_computes_the_same_is_accepted(path, code):
    net = m.MLP([2, 5, 5, 1], leaky)
    net.save(path)
    np.testing.assert_allclose(m.load(path, code=code)(X), net(X), atol=1e-6)


@pytest.mark.parametrize(
    "other",
    [
        "relu",
        Snake,
        lambda xp, z: xp.where(z > 0, z, 0.1001 * z),
        lambda xp, z: xp.minimum(leaky(xp, z), 1000),
        lambda xp, z: xp.minimum(leaky(xp, z), 65504),
        lambda xp, z: leaky(xp, z)[:, ::-1],
        lambda xp, z: leaky(xp, z)[:, 1:],
    ],
)
def test_other_code_is_refused(path, other):
    m.MLP([2, 5, 1], leaky).save(path)
    with pytest.raises(m.FileFormatError, match="leaky as layer 1, and nothing in code="):
        m.load(path, code=[other])


def test_missing_code_is_asked_for():
    with pytest.raises(m.FileFormatError, match=r"load\(path, code=\[Snake\]\)"):
        m.load(PATH)


def test_a_layer_is_told_from_one_with_other_settings(path):
    net = m.Sequential([Snake(np.int64(2), power=4)], n_in=2)
    net.save(path)
    for code in (Snake, Snake(2, 4)):
        np.testing.assert_array_equal(m.load(path, code=code)(X), net(X))
    with pytest.raises(m.FileFormatError, match="nothing in code="):
        m.load(path, code=Snake(2, 2))


def test_a_layer_that_differs_only_in_training_is_refused():
    class Noisy(Snake):
        def forward_training(self, xp, weights, h, key):
            return m.formulas.dropout(xp, self.forward(xp, weights, h), 0.5, key), {}

    with pytest.raises(m.FileFormatError, match="nothing in code="):
        m.load(PATH, code=Noisy)


def nested(depth):
    return [{"layer": "Residual", "layers": nested(depth - 1)}] if depth else []


def layers(*descriptions):
    return lambda header, tensors: header["model"].update(layers=list(descriptions))


def embeddings(columns):
    def spoil(header, tensors):
        layer = {"layer": "Embedding", "count": 1, "size": 1, "columns": columns}
        header["model"].update(layers=[layer] * 1000, n_in=2**20)
        tensors.update({f"{i}.weight": np.ones((1, 1), np.float32) for i in range(1000)})

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda h, t: h.update(format=2), "upgrade mlpcore"),
        (lambda h, t: h.pop("model"), "'model' is missing"),
        (lambda h, t: h.update(model=7), "damaged"),
        (lambda h, t: h["model"].update(kind="os.system"), "unknown model"),
        (lambda h, t: h["model"].update(n_in=10**12), "n_in must be"),
        (lambda h, t: h["model"].update(dtype="float64"), "is float32.*not float64"),
        (lambda h, t: h["training"].update(step=-1), "step must be"),
        (lambda h, t: t.pop("0.bias"), "'0.bias' is missing"),
        (lambda h, t: t.update(extra=np.ones(1)), "'extra' belongs to no weight"),
        (lambda h, t: t.update({"0.bias": np.ones(9, "f")}), r"float32\[9\], not float32\[3\]"),
        (layers(), "at least one layer"),
        (layers({"layer": "Conv"}), "unknown layer"),
        (layers({"layer": "custom"}), "is missing"),
        (layers({"layer": "Linear", "n_in": 10**6, "n_out": 10**6}), "weights at most"),
        (layers({"layer": "Linear", "n_in": 40_000, "n_out": 40_000}), "not float32"),
        (layers(*[{"layer": "Residual", "layers": [{"layer": "Dropout"}] * 999}] * 30), "too many"),
        (embeddings(columns=None), "columns of ids"),
        (embeddings(columns=[0]), "columns of ids"),
        (layers(*nested(100)), "too deep"),
    ],
)
def test_an_absurd_description_is_refused(path, spoil, message):
    m.MLP([2, 3]).save(path)
    with safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["mlpcore"])
    tensors = {name: array.copy() for name, array in load_file(path).items()}
    spoil(header, tensors)
    save_file(tensors, path, {"mlpcore": json.dumps(header)})
    with pytest.raises(m.FileFormatError, match=message):
        m.load(path)
