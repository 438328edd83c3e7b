"""Weights that others trained give their answers on the compiled path."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from sklearn.neural_network import MLPClassifier

import mlpcore as m

FASHION = Path("/usr/share/datasets/fashion-mnist")


def read_bytes(name, header):
    return np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8, offset=header)


def images(part, count):
    pixels = read_bytes(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    return pixels[:count] / np.float32(255)


@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learn_on_fashion_mnist(record_property):
    peer = MLPClassifier((128, 64), max_iter=3, random_state=0)
    peer.fit(images("train", 10_000), read_bytes("train-labels-idx1-ubyte.gz", 8)[:10_000])
    net = m.MLP([784, 128, 64, 10], output_activation="softmax", device="cpu", compile=True)
    state = {f"{2 * i}.weight": w.T for i, w in enumerate(peer.coefs_)}
    net.load_state_dict(state | {f"{2 * i}.bias": b for i, b in enumerate(peer.intercepts_)})
    x = images("t10k", 10_000)
    chances = net(x)
    np.testing.assert_array_equal(chances.argmax(1), peer.predict(x))
    assert np.mean(chances.argmax(1) == read_bytes("t10k-labels-idx1-ubyte.gz", 8)) > 0.75
    record_property("error", float(error := np.abs(chances - peer.predict_proba(x)).max()))
    assert error < 1e-5


def test_a_feed_forward_block_of_minilm(record_property):
    torch, hub = pytest.importorskip("torch"), pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the model cannot be fetched: {error}")
    sources = {"0.0": "intermediate.dense", "0.2": "output.dense", "1": "output.LayerNorm"}
    with safe_open(path, "pt") as file:
        state = {
            f"{ours}.{name}": file.get_tensor(f"encoder.layer.0.{theirs}.{name}")
            for ours, theirs in sources.items()
            for name in ("weight", "bias")
        }
        words = file.get_tensor("embeddings.word_embeddings.weight")[2000:3000]
    functional = torch.nn.functional
    x = functional.layer_norm(words, [384])

    def peer(dtype):
        w, h = [each.to(dtype) for each in state.values()], x.to(dtype)
        h = h + functional.linear(functional.gelu(functional.linear(h, *w[:2])), *w[2:4])
        return functional.layer_norm(h, [384], *w[4:], eps=1e-12)

    inner = [m.Linear(384, 1536), m.Activation("gelu"), m.Linear(1536, 384)]
    net = m.Sequential([m.Residual(inner), m.LayerNorm(384, 1e-12)], device="cpu", compile=True)
    net.load_state_dict(state)
    found, single, exact = net(x), peer(torch.float32), peer(torch.float64)
    pairs = {"apart": (found, single), "ours": (found, exact), "pytorch": (single, exact)}
    errors = {name: float((a - b).abs().max()) for name, (a, b) in pairs.items()}
    record_property("errors", errors | {"largest": float(exact.abs().max())})
    assert max(errors.values()) < 16 * np.finfo(np.float32).eps * exact.abs().max()
