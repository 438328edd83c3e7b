"""Each gives the right result, or an error that names the column."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from table_kit import RECIPE, numbers, r2, shop

from mlpcore.estimators import MLPClassifier, MLPRegressor


def test_constant_and_empty_columns_have_no_say():
    frame = pd.DataFrame(numbers(), columns=list("abc")).assign(same=7.0, empty=np.nan, word="x")
    model = MLPRegressor(**RECIPE).fit(frame, frame["a"])
    assert model.score(frame, frame["a"]) > 0.99
    changed = frame.assign(same=-1e6, empty=3.0, word="y")
    np.testing.assert_array_equal(model.predict(changed), model.predict(frame))


def test_a_table_with_nothing_to_learn_gives_the_mean():
    y = numbers()[:, 0] + 5
    model = MLPRegressor(**RECIPE).fit([["x"]] * len(y), y)
    assert model.predict([["x"]]) == pytest.approx(y.mean(), abs=0.25)


@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e100, 0), (1, 1e12)])
def test_numbers_on_any_scale(scale, offset):
    x = numbers()
    model = MLPRegressor(**RECIPE).fit(x * scale + offset, x[:, 0])
    assert model.score(x * scale + offset, x[:, 0]) > 0.99
    assert np.isfinite(model.predict([[1e308, -1e308, np.nan]])).all()


def test_unseen_categories_are_alike_and_harmless(shop_model):
    frame, y = shop(seed=1)
    first, second = (shop_model.predict(frame.assign(town=t, till=t)) for t in ("Rome", "Bern"))
    np.testing.assert_array_equal(first, second)
    assert r2(first, y) > 0.3


def test_a_category_for_each_row_does_not_hide_the_signal():
    def table(seed):
        frame = pd.DataFrame(numbers(3000, seed), columns=list("abc"))
        return frame.assign(id=[f"{seed}-{row}" for row in range(3000)]), frame["a"]

    assert MLPRegressor(**RECIPE).fit(*table(0)).score(*table(1)) > 0.99


def test_a_stray_word_among_numbers_is_pointed_out():
    frame = pd.DataFrame({"age": [*map(str, range(99)), "?"]})
    with pytest.warns(UserWarning, match=r"'age' looks like numbers.*'\?'") as caught:
        MLPRegressor(**RECIPE).fit(frame, range(100))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop(columns="town"), r"lacks the columns \['town'\]"),
        (lambda f: f.assign(colour=1), r"has the columns \['colour'\]"),
        (lambda f: f.assign(price=-np.inf), "'price'.*infinity in row 0"),
        (lambda f: f.assign(count="many"), "'count'.*'many' in row 0"),
        (lambda f: f.assign(day="01/02/2024"), "'day'.*dates.*01/02/2024"),
        (lambda f: f.assign(day=3.5), "'day'.*dates.*3.5"),
        (lambda f: f.to_numpy()[:, 1:], "6 features"),
    ],
)
def test_prediction_names_the_column(shop_model, rows, change, message):
    with pytest.raises(ValueError, match=message):
        shop_model.predict(change(shop(rows)[0]))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, np.ndarray.tolist])
def test_fit_names_an_infinite_column(form):
    x = numbers()
    x[5, 2] = np.inf
    with pytest.raises(ValueError, match=r"column 2.*infinity in row 5"):
        MLPRegressor().fit(form(x), x[:, 0])


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (pd.Series([1, None, 0], name="sold"), "'sold' of y is missing .* row 1"),
        (pd.Series([1, 0, None], dtype="Int64"), "y is missing .* row 2"),
        (pd.DataFrame({"a": [1, 0, 1], "b": [1, np.inf, 0]}), "'b' of y.*infinity in row 1"),
        (["a", np.nan, "b"], "y is missing .* row 1"),
        (np.ma.masked_equal([1, 0, 2], 2), "y is missing .* row 2"),
        ([1, 0], "3 rows"),
    ],
)
def test_bad_targets_are_named(kind, y, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(numbers(3), y)
