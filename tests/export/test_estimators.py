"""ONNX Runtime on raw columns, against `predict`, `predict_proba` and `predict_quantiles`."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from onnx_kit import operators, session
from sklearn.exceptions import NotFittedError
from table_kit import PLAIN, RECIPE, numbers, shop

import mlpcore
from mlpcore.estimators import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK = PLAIN | {"max_iter": 5}
X = numbers()
TWO, THREE = (X[:, 0] > 0) * 1, np.digitize(X[:, 1], [-0.5, 0.5])


@pytest.fixture
def export(tmp_path):
    """Gives a function from the file's inputs to its outputs, both by name."""

    def exported(model):
        model.to_onnx(tmp_path / "model.onnx")
        running = session(tmp_path / "model.onnx")
        names = [output.name for output in running.get_outputs()]
        return lambda inputs: dict(zip(names, running.run(None, inputs), strict=True))

    return exported


def predictions(model, table):
    if isinstance(model, MLPRegressor):
        levels = {"quantiles": model.predict_quantiles(table)} if model.quantiles else {}
        return {"prediction": model.predict(table), **levels}
    found = model.predict_proba(table)
    if isinstance(found, list):
        heads = {f"probabilities_{i}": head for i, head in enumerate(found)}
        return {"label": model.predict(table), **heads}
    return {"label": model.predict(table), "probabilities": found}


def assert_agrees(run, model, table, inputs=None):
    inputs = model.onnx_inputs(table) if inputs is None else inputs
    expected = predictions(model, table)
    for rows in (slice(None), slice(1), slice(0)):
        found = run({name: column[rows] for name, column in inputs.items()})
        assert list(found) == list(expected)
        for name, values in expected.items():
            assert found[name].shape == values[rows].shape
            if name == "label":
                np.testing.assert_array_equal(found[name], values[rows])
            else:
                tolerance = 1e-5 * np.abs(values).max()
                np.testing.assert_allclose(
                    found[name], values[rows], 0, tolerance, False, strict=True
                )


def as_the_manual_says(frame):
    epoch = pd.Timestamp(0)
    floats = frame.assign(day=frame["day"] - epoch).drop(columns=["town", "till"])
    for name in ("day", "wait"):
        floats[name] = floats[name].dt.total_seconds()
    texts = frame[["town", "till"]].astype("string").fillna("<missing>")
    inputs = {name: floats[name].to_numpy(float, na_value=np.nan) for name in floats}
    return inputs | {name: texts[name].to_numpy(object) for name in texts}


def full_shop(seed):
    """With times of day, some before 1970, a spike of recurring values, and constant columns."""
    frame, y = shop(seed=seed)
    rng = np.random.default_rng(seed)
    frame["day"] += pd.to_timedelta(rng.integers(-(2 * 10**9), 10**8, len(y)), "s")
    frame["fee"] = rng.choice([0, -0.0, 0.1, 2.5, 1e9 + 1, np.nan], len(y), p=[0.3] * 2 + [0.1] * 4)
    return frame.assign(always=3.0, never=np.nan), y


@pytest.mark.parametrize("options", [RECIPE | {"n_members": 2}, QUICK], ids=["recipe", "plain"])
def test_every_kind_of_column(export, options, tmp_path):
    frame, y = full_shop(0)
    if options is QUICK:
        frame["price"] -= 1e9
    model = MLPRegressor(**options, quantiles=[0.9, 0.1, 0.5]).fit(frame, y)
    run = export(model)
    assert operators(tmp_path).count("Sqrt") <= 1  # the members share their encoding
    new = full_shop(1)[0].assign(price=frame["price"], always=4.0, never=1.0)
    new.loc[:9, "town"], new.loc[5:19, "fee"], new.loc[20:29, "wait"] = "unseen", 7.0, pd.NaT
    new["till"] = new["till"].cat.rename_categories({2**60: 5})
    assert_agrees(run, model, new, as_the_manual_says(new))
    assert_agrees(run, model, new)
    assert_agrees(run, model, new.assign(price=new["price"] * 1e290, fee=-1e300))

    inputs = as_the_manual_says(new[:2]) | {"price": np.array([np.inf, 0])}
    assert np.isnan(run(inputs)["prediction"]).tolist() == [True, False]


@pytest.mark.parametrize("options", [RECIPE, QUICK], ids=["recipe", "plain"])
@pytest.mark.parametrize(
    "y",
    [TWO, THREE, 0 * TWO, np.c_[TWO, THREE == 1, 0 * TWO], np.c_[TWO + 5, THREE]],
    ids=["binary", "classes", "one class", "labels", "outputs"],
)
def test_classification(export, options, y):
    model = MLPClassifier(**options).fit(X, y)
    model._state.task.temperature = 1.7  # whatever calibration found, the file must carry it
    assert_agrees(export(model), model, numbers(seed=1), {"X": numbers(seed=1)})


@pytest.mark.parametrize(
    ("options", "y"),
    [
        (RECIPE | {"quantiles": [0.2, 0.8, 0.5]}, X[:, :2] * [1, 1e6] + [5, 0]),
        (RECIPE, X[:, 0] * 1e200),
        (QUICK | {"quantiles": [0.5, 0.51, 0.49]}, X[:, :2]),
        (QUICK | {"quantiles": [0.5]}, X[:, :1]),
        (QUICK | {"loss": "poisson", "activation": "logistic"}, THREE),
    ],
)
def test_regression(export, options, y):
    model = MLPRegressor(**options).fit(X, y)
    assert_agrees(export(model), model, numbers(seed=1))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([False, True]), np.array([False, True])),
        (np.array([3, 200], np.uint8), np.array([3, 200])),
        (np.array([1, 2**60 + 1], object), np.array([1, 2**60 + 1])),
        (np.array([-1, 4], np.float32), np.array([-1.0, 4.0])),
        (np.array(["", "né"]), ["", "né"]),
        (np.array([1, "b"], object), ["1", "b"]),
        (np.array([1, 2**70], object), ["1", str(2**70)]),
        (np.array([0.0, 2**60 + 1], object), ["0.0", str(2**60 + 1)]),
        (np.array([Decimal(1), Decimal(2)]), ["1", "2"]),
        (np.array([1, 2], "m8[ns]"), ["1 nanoseconds", "2 nanoseconds"]),
        (np.array(["2020-01-01", "2021-02-03"], "M8[D]"), ["2020-01-01", "2021-02-03"]),
        (np.array([datetime.date(2020, 1, d) for d in (1, 2)]), ["2020-01-01", "2020-01-02"]),
    ],
)
def test_labels_of_any_type(export, labels, expected):
    model = MLPClassifier(**QUICK).fit(X, labels[TWO])
    expected = np.array(expected, object) if isinstance(expected, list) else expected
    chosen = (model.predict(X) == labels[1]) * 1
    np.testing.assert_array_equal(export(model)({"X": X})["label"], expected[chosen], strict=True)


def test_labels_that_are_the_same_as_text_are_refused(export):
    with pytest.raises(ValueError, match="as text they repeat"):
        export(MLPClassifier(**QUICK).fit(X, np.array([1, "1"], object)[TWO]))


def test_tables_without_names(export):
    gaps = np.where(X > 1.5, np.nan, X * (X > 0))
    mixed = np.array(
        [
            [a, "ab"[b], datetime.date(2020, 1, 1 + c)]
            for a, b, c in zip(X[:, 0], TWO, THREE, strict=True)
        ]
    )
    for table, names in [(gaps, "X"), (scipy.sparse.csr_array(gaps), "X"), (mixed, "x0 x1 x2")]:
        model = MLPClassifier(**QUICK).fit(table, THREE)
        assert list(model.onnx_inputs(table)) == names.split()
        assert_agrees(export(model), model, table)


def test_awkward_names(export):
    names = [
        "",
        "x0",
        "label",
        "a b/ü",
        "classes",
        "1.weight",
        "columns/Unsqueeze",
        "a\0",
        "\ud800",
    ]
    table = {name: X[:, position % 3] + position for position, name in enumerate(names)}
    model = MLPClassifier(**QUICK).fit(table, THREE)
    inputs = model.onnx_inputs(table)
    assert list(inputs) == ["x0_", *names[1:-2], "x7", "x8"]
    found = export(model)(inputs)
    assert list(found) == ["label_1", "probabilities"]
    np.testing.assert_array_equal(found["label_1"], model.predict(table))


def test_text_alone_with_very_many_categories(export):
    words = ["", " ", "nan", "None", "é\0ü", None, *(f"w{i}" for i in range(2500))]
    table = {"word": words * 3 + words[:6], "same": ["a"] * (3 * len(words) + 6)}
    y = np.arange(len(table["word"])) % len(words) % 3
    model = MLPClassifier(**QUICK).fit(table, y)
    assert_agrees(export(model), model, table)


@pytest.mark.parametrize(
    ("words", "cause"), [(["<missing>", None], "both gaps and"), (["a", "\ud800"], "not valid")]
)
def test_categories_that_onnx_cannot_hold_are_refused(export, words, cause):
    with pytest.raises(ValueError, match=f"column 'word' has.*{cause}"):
        export(MLPClassifier(**QUICK).fit({"word": [words[i] for i in TWO]}, TWO))


def test_a_loaded_estimator_gives_the_same_file(tmp_path):
    model = MLPClassifier(**QUICK)
    with pytest.raises(NotFittedError):
        model.to_onnx(tmp_path / "first")
    model.fit(X, THREE).save(tmp_path / "saved")
    model.to_onnx(tmp_path / "first")
    mlpcore.load(tmp_path / "saved").to_onnx(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
