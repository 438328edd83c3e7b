"""Each form of table gives the same answer."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from table_kit import PLAIN, numbers, r2, shop

from mlpcore.estimators import MLPClassifier, MLPRegressor, examples, preparation


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def as_polars(frame):
    return pytest.importorskip("polars").DataFrame(records(frame))


def as_json(frame):
    text = frame.assign(day=frame["day"].dt.strftime("%Y-%m-%d"), wait=frame["wait"].dt.seconds)
    return [
        {k: v if isinstance(v, bool | None) else str(v) for k, v in row.items()}
        for row in records(text)
    ]


FORMS = {
    "frame": lambda frame: frame,
    "reversed": lambda frame: frame.iloc[:, ::-1],
    "zoned": lambda f: f.assign(day=f["day"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "objects": lambda frame: frame.to_numpy(object),
    "lists": lambda frame: frame.to_numpy(object).tolist(),
    "columns": lambda frame: {name: frame[name].tolist() for name in frame},
    "records": records,
    "text records": as_json,
    "polars": as_polars,
}


def test_every_kind_of_column_is_learned(shop_model):
    frame, y = shop(seed=1)
    assert r2(shop_model.predict(frame), y) > 0.9  # Without any one column, at most 0.92.
    for name in frame:
        assert r2(shop_model.predict(frame.assign(**{name: frame[name].values[::-1]})), y) < 0.88
    assert shop_model.feature_names_in_.tolist() == list(frame)


@pytest.mark.parametrize("form", FORMS)
def test_one_row_or_many_in_any_form(shop_model, form):
    frame = shop(40, seed=1)[0]
    expected, convert = shop_model.predict(frame), FORMS[form]
    np.testing.assert_allclose(shop_model.predict(convert(frame)), expected, atol=1e-5)
    singly = [shop_model.predict(convert(frame[row : row + 1]))[0] for row in range(40)]
    np.testing.assert_allclose(singly, expected, atol=1e-5)


def test_a_row_of_a_frame_is_a_record(shop_model):
    frame = shop(20, seed=1)[0]
    singly = [shop_model.predict(frame.iloc[row, ::-1])[0] for row in range(20)]
    np.testing.assert_allclose(singly, shop_model.predict(frame), atol=1e-5)
    with pytest.raises(ValueError, match=r"lacks the columns \['price'\]"):
        shop_model.predict(frame.iloc[0, 1:])
    with pytest.raises(ValueError, match="Reshape your data"):
        shop_model.predict(frame["price"])


def test_a_row_without_names_is_read_by_position():
    frame = pd.DataFrame(numbers())
    model = MLPRegressor(**PLAIN).fit(frame, frame[0])
    np.testing.assert_array_equal(model.predict(frame.iloc[7]), model.predict(frame[7:8]))


def test_a_bare_record_is_one_row(shop_model):
    frame = shop(2)[0]
    assert shop_model.predict(records(frame)[0]) == shop_model.predict(frame[:1])


@pytest.mark.filterwarnings("ignore:column 'till' looks like numbers")
def test_polars_is_learned_as_pandas_is():
    frame, y = shop()
    frame = frame.assign(till=frame["till"].astype(str), price=frame["price"] - 1e9)
    first, second = (MLPRegressor(**PLAIN).fit(x, y) for x in (frame, as_polars(frame)))
    np.testing.assert_array_equal(first.predict(frame), second.predict(frame))


def test_pieces_give_what_the_whole_does(shop_model, monkeypatch):
    frame = shop(40)[0]
    expected = shop_model.predict(frame)
    monkeypatch.setitem(vars(shop_model._state.preparation), "piece_rows", 7)
    np.testing.assert_allclose(shop_model.predict(frame), expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"'price'.*infinity in row 30"):
        shop_model.predict(frame.assign(price=np.where(np.arange(40) == 30, np.inf, 0)))


def test_an_array_of_text_keeps_its_numbers_and_its_categories_apart():
    x = np.array([[str(i / 10), ["007", "7", "x"][i % 3]] for i in range(12)])
    model = MLPRegressor(**PLAIN).fit(x, np.arange(12) % 3)
    assert model.coefs_[0].shape == (1 + 3, 16)
    singly = [model.predict(x[row : row + 1])[0] for row in range(12)]
    np.testing.assert_allclose(singly, model.predict(x), atol=1e-5)


def test_python_and_numpy_values_mean_the_same():
    rows = [
        [Decimal("1.5"), datetime.timedelta(minutes=2), datetime.date(2024, 1, 2)],
        [1.5, np.timedelta64(2, "m"), np.datetime64("2024-01-02")],
        [np.float32(1.5), pd.Timedelta(120, "s"), pd.Timestamp("2024-01-02 01:00+01:00")],
    ]
    table = preparation.read_table(rows)
    learned = preparation.Preparation.learn(table, preparation.Treatment(False, 0, False))
    assert learned.kinds == ["number", "number", "date"]
    np.testing.assert_array_equal(learned.transform(table), [[1.5, 120, 0, 0, 0, 0]] * 3)


@pytest.mark.parametrize("dense_limit", [1 << 25, 0], ids=["small", "too large to make dense"])
def test_sparse_tables(options, dense_limit, monkeypatch):
    monkeypatch.setattr(examples, "_MOST_DENSE_VALUES", dense_limit)
    x = numbers().clip(min=0)
    y, sparse = x[:, 0] > x[:, 1], scipy.sparse.coo_matrix(x)
    validation = {} if dense_limit else {"X_val": sparse, "y_val": y}
    model = MLPClassifier(**options).fit(sparse, y, **validation)
    assert model.score(sparse, y) > 0.93
    np.testing.assert_array_equal(model.predict_proba(sparse), model.predict_proba(x))
