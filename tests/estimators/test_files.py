import pickle

import numpy as np
import pytest
from table_kit import PLAIN, numbers, shop

import mlpcore
from mlpcore import container
from mlpcore.estimators import MLPClassifier

X = numbers()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("training_state", [True, False])
def test_files_and_pickles_carry_the_preparation(shop_model, path, training_state):
    frame = shop(seed=1)[0]
    shop_model.save(path, training_state)
    for copy in (mlpcore.load(path), pickle.loads(pickle.dumps(shop_model))):
        np.testing.assert_array_equal(copy.predict(frame), shop_model.predict(frame))
        assert (copy.get_params(), copy.n_iter_) == (shop_model.get_params(), shop_model.n_iter_)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["né", "yes"]),
        np.array(["né", "yes"], "T"),
        np.array([False, True]),
        np.array([1, "b"], object),
        np.array([-1, 2**24], "float32"),
    ],
)
def test_labels_and_parameters_come_back(options, path, labels):
    model = MLPClassifier(**options, class_weight={labels[0]: 2})
    model.fit(X, labels[(X[:, 0] > 0) * 1]).save(path)
    loaded = mlpcore.load(path)
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_what_could_not_be_loaded_is_not_saved(path, shop_model, monkeypatch):
    with pytest.raises(TypeError, match="pickle it"):
        MLPClassifier(**PLAIN).fit(X, np.where(X[:, 0] > 0, b"a", b"b")).save(path)
    monkeypatch.setattr(container, "_LONGEST_HEADER", 1000)
    with pytest.raises(ValueError, match="pickle it"):
        shop_model.save(path)
    assert not path.exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved.pop("task"),
        lambda saved: saved["parameters"].update(colour=1),
        lambda saved: saved["task"].update(center=[0, 0], scale=[1, 1]),
        lambda saved: saved["task"].update(scale=["wide"]),
        lambda saved: saved["preparation"]["names"].pop(),
        lambda saved: saved["preparation"]["numbers"].pop(),
        lambda saved: saved["preparation"]["numbers"][0].update(source=99),
        lambda saved: saved["preparation"]["numbers"][0].update(scale="wide"),
        lambda saved: saved["preparation"]["numbers"][0].update(source=-1),
        lambda saved: saved["preparation"]["numbers"][0]["knots"].__setitem__(0, 1e308),
        lambda saved: saved["preparation"]["categories"][0][1].pop(),
    ],
)
def test_a_damaged_header_is_refused_on_loading(shop_model, path, damage):
    shop_model.save(path)
    contents = container.read(path)
    damage(contents.header["estimator"])
    container.write(path, contents)
    with pytest.raises(mlpcore.FileFormatError, match="damaged"):
        mlpcore.load(path)


def test_a_file_cut_short_is_refused(shop_model, path):
    shop_model.save(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(mlpcore.FileFormatError, match="cut short"):
        mlpcore.load(path)
