"""Every form of the same data gives the same weights."""

import numpy as np
import pytest
from memory_kit import memory_below
from training_kit import classes, small, weights

import mlpcore
from mlpcore.training import data, evaluation, tables

X, Y = classes()
BATCHES = list(zip(np.split(X, 3), np.split(Y, 3), strict=True))


def trained(*given, epochs=2, **options):
    net = small()
    options = {"loss": "cross_entropy", "batch_size": 20, "shuffle": False} | options
    history = net.fit(*given, epochs=epochs, **options)
    return weights(net), history.loss


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X.tolist(), Y.tolist()),
        (np.asfortranarray(X), Y.astype(np.uint8)),
        (X.repeat(2, axis=1)[:, ::2], Y[:, None]),
        (read_only(X.astype(np.float32)), read_only(Y)),
        (X.astype(">f8"), Y.astype(float)),
        (X.reshape(6, 10, 4), Y.reshape(6, 10)),
    ],
)
def test_arrays_and_lists(x, y):
    assert trained(x, y) == trained(X, Y)


def test_other_array_libraries(place):
    assert trained(place.put(X), place.put(Y))[1] == pytest.approx(trained(X, Y)[1], rel=1e-5)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_data_frames(library):
    module = pytest.importorskip(library)
    frame = module.DataFrame(dict(zip("abcd", X.T, strict=True)))
    assert trained(frame, module.Series(Y)) == trained(X, Y)


def test_tensors_and_data_loaders():
    torch = pytest.importorskip("torch")
    x, y = torch.tensor(X), torch.tensor(Y)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), batch_size=20)
    assert trained(x, y) == trained(loader) == trained(X, Y)
    with pytest.raises(TypeError, match="requires gradients"):
        trained(x.requires_grad_(), y)


def test_iterables_of_batches():
    assert trained(BATCHES) == trained(X, Y)
    assert trained(iter(BATCHES), epochs=None) == trained(X, Y, epochs=1)
    weight = np.arange(60)
    weighted = [(*batch, w) for batch, w in zip(BATCHES, np.split(weight, 3), strict=True)]
    assert trained(weighted) == trained(X, Y, sample_weight=weight)


@pytest.mark.parametrize(
    ("dtype", "offset", "optimizer"),
    [
        ("float32", 0, mlpcore.Adam()),
        ("float32", 1, mlpcore.Adam()),
        ("float64", 0, mlpcore.Adam()),
        ("uint8", 0, mlpcore.Adam()),
        ("uint8", 0, mlpcore.LBFGS(history=3)),
    ],
)
def test_a_mapped_file_is_never_copied_whole(dtype, offset, optimizer, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    x, y = rng.integers(3, size=(8001, 400)).astype(dtype), rng.integers(3, size=8001)
    (tmp_path / "x").write_bytes(bytes(offset) + x.tobytes())
    mapped = np.memmap(tmp_path / "x", dtype, "r", offset, x.shape)
    monkeypatch.setattr(data, "_PIECE_VALUES", 1 << 15)
    monkeypatch.setattr(evaluation, "_PIECE_VALUES", 1 << 15)

    def fit(inputs):
        net = mlpcore.MLP([400, 3], seed=0)
        history = net.fit(inputs, y, "cross_entropy", optimizer, 2, 50, validation=0.3)
        return weights(net), history.validation_loss

    expected = fit(x.astype(np.float32))
    monkeypatch.setitem(tables._WHOLE_BYTES, "cpu", 1 << 16)
    monkeypatch.setattr(tables, "_STAGED_BYTES", 1 << 19)
    with memory_below(x.size / 2):  # half of the smallest file
        assert fit(mapped) == expected
