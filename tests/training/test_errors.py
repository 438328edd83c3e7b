"""Bad input gets an error that names the row or the cause, and changes nothing."""

import numpy as np
import pytest
from training_kit import classes, everything, small, values

import mlpcore
from mlpcore.training import data

X, Y = values()
_, LABELS = classes()
ONES = np.ones(60)


def with_value(array, at, value):
    array = array.astype(np.result_type(array, value))
    array[at] = value
    return array


def labelled(y, **options):
    return {"y": y, "loss": "cross_entropy", **options}


BAD_DATA = [
    ({"x": with_value(X, (41, 2), np.nan)}, "x has nan in row 41, column 2"),
    ({"x": with_value(X.astype("f"), (59, 0), -np.inf)}, "x has -inf in row 59, column 0"),
    ({"x": with_value(X, (7, 1), 1e300)}, "row 7, column 1, but training needs finite float32"),
    ({"y": with_value(Y, (3, 0), np.nan)}, "y has nan in row 3, column 0"),
    ({"x": X[:50]}, "x has 50 rows, but y has 60"),
    ({"x": X[:0], "y": Y[:0]}, "x is empty"),
    ({"x": [], "y": []}, "x is empty"),
    ({"y": Y[:0]}, "y is empty"),
    ({"y": None}, "y is missing"),
    ({"x": X.T}, "takes 4 features"),
    ({"x": X + 0j}, "real numbers"),
    ({"y": Y[:, :2]}, r"output has shape \(rows, 3\), but the target has \(rows, 2\)"),
    ({"y": Y[:, 0]}, r"but the target has \(rows,\)"),
    (labelled(with_value(LABELS, 12, 3)), "y has 3 in row 12, but .* labels from 0 to 2"),
    (labelled(with_value(LABELS, 12, -1)), "y has -1 in row 12"),
    (labelled(with_value(LABELS, 12, 0.5)), "y has 0.5 in row 12"),
    (labelled(with_value(LABELS, 12, np.nan)), "y has nan in row 12"),
    (labelled(np.array(["cat", "dog", "eel"])[LABELS]), "y must hold real numbers, not text"),
    (labelled(["cat"] * 60), "y must hold real numbers, not text"),
    (labelled(with_value(np.eye(3)[LABELS], 9, 1)), "in row 9, but each row .* must sum to 1"),
    ({"y": with_value(Y * 0, (5, 1), -1), "loss": "poisson"}, "row 5, column 1, but counts"),
    ({"y": with_value(Y * 0, (5, 1), 2), "loss": "binary_cross_entropy"}, "row 5, column 1"),
    ({"sample_weight": with_value(ONES, 8, -1)}, "sample_weight has -1.0 in row 8"),
    ({"sample_weight": with_value(ONES, 8, np.nan)}, "sample_weight has nan in row 8"),
    ({"sample_weight": ONES * 1e38}, "sample_weight has 1e.38 in row 0"),
    ({"sample_weight": ONES[:9]}, "x has 60 rows, but sample_weight has 9"),
    ({"sample_weight": Y}, "one number for each row"),
    ({"loss": "crossentropy"}, "Did you mean 'cross_entropy'"),
    ({"loss": "bce"}, r"unknown loss 'bce'\. The choices"),  # too unlike any for a guess
    ({"loss": lambda out, y: out - y}, r"f\(xp, output, target\)"),
    ({"loss": lambda xp, out, y: xp.mean(out - y)}, "a value for each row"),
    ({"loss": lambda xp, out, y: y}, "does not depend on any weight"),
    ({"loss": lambda xp, out, y: out if out > y else y}, "xp.where"),
    ({"train": "7"}, "unknown prefix '7'"),
    ({"train": []}, "no weights to train"),
]
BAD_FITS = [
    ({"epochs": -1}, "epochs must be at least 0"),
    ({"epochs": 2.5}, "epochs must be a whole number"),
    ({"batch_size": 0}, "batch_size must be at least 1"),
    ({"batch_size": 1}, "batch statistics need a batch_size of at least 2"),
    ({"patience": 2}, "patience needs validation"),
    ({"validation": 1}, "between 0 and 1"),
    ({"validation": X}, r"the validation set must be \(x, y\)"),
    ({"validation": (with_value(X, (4, 0), np.nan), Y)}, "validation set: x has nan in row 4"),
    ({"validation": (X, Y[:, :2])}, "the target has"),
    ({"validation": (X, Y, 0 * ONES)}, "every validation row has weight 0"),
    ({"x": X[:1], "y": Y[:1], "validation": 0.5}, "one row cannot be split"),
    ({"sample_weight": 0 * ONES}, "every row has weight 0"),
    ({"sample_weight": 1e-60 * ONES}, "every row has weight 0"),
    ({"callback": 3}, "callback must be a function"),
    ({"class_weight": "balanced"}, "class_weight needs a cross-entropy"),
    (labelled(LABELS, class_weight=[1, 2]), "class_weight must be 3 finite numbers"),
    (labelled(LABELS, class_weight={3: 2}), "classes run from 0 to 2"),
    ({"x": [], "y": None}, "the iterable of batches is empty"),
    ({"x": [X], "y": None}, r"batch 0 must be \(x, y\)"),
    ({"x": iter([(X, Y)]), "y": None, "epochs": 2}, "gives its batches once"),
    ({"x": [(X, Y)], "y": None, "validation": 0.2}, "an iterable cannot be split"),
    ({"x": [(X, Y)], "y": None, "sample_weight": ONES}, "sample weights go in each batch"),
    (labelled(None, x=[(X, LABELS)], class_weight="balanced"), "cannot be counted"),
]


def assert_refused(method, wrong, message):
    net = small(norm="batch")
    before = everything(net)
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(net, method)(**{"x": X, "y": Y} | wrong)
    assert everything(net) == before


@pytest.mark.parametrize("method", ["fit", "step", "gradients"])
@pytest.mark.parametrize(("wrong", "message"), BAD_DATA, ids=[case[1] for case in BAD_DATA])
def test_bad_data(method, wrong, message):
    assert_refused(method, wrong, message)


@pytest.mark.parametrize(("wrong", "message"), BAD_FITS, ids=[case[1] for case in BAD_FITS])
def test_bad_options(wrong, message):
    assert_refused("fit", wrong, message)


def test_rows_are_counted_across_pieces(monkeypatch):
    monkeypatch.setattr(data, "_PIECE_VALUES", 16)
    assert_refused("fit", *BAD_DATA[0])


def test_a_bad_batch_leaves_the_steps_before_it():
    net, twin = small(), small()
    with pytest.raises(ValueError, match="in batch 1: x has nan in row 41"):
        net.fit([(X, Y), (with_value(X, (41, 2), np.nan), Y)])
    twin.step(X, Y)
    assert everything(net) == everything(twin)


@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("wrong", [5, -1, 0.5])
def test_an_unknown_id_is_named(column, wrong):
    layers = [mlpcore.Embedding(5, 1, columns=[c]) for c in (0, 1)]
    net = mlpcore.Sequential([*layers, mlpcore.Linear(2, 3)])
    with pytest.raises(ValueError, match="row 33"):
        net.fit(with_value(np.zeros((60, 2)), (33, column), wrong), Y)


@pytest.mark.parametrize(
    ("net", "loss", "message"),
    [
        (mlpcore.MLP([4, 1]), "cross_entropy", 'with a single output, use loss="binary_cross'),
        (small(output_activation="sigmoid"), "cross_entropy", "ends in sigmoid goes with"),
    ],
)
def test_a_loss_that_does_not_suit_the_network(net, loss, message):
    with pytest.raises(ValueError, match=message):
        net.fit(X, LABELS % 2, loss)


def test_divergence_does_not_lose_the_best_epoch():
    x, y = np.ones((5, 4)), np.ones((5, 3))
    optimizer = mlpcore.SGD(lambda step: 0.01 if step < 3 else 1e6)
    net, best = small(), small()
    best.fit(x, y, optimizer=optimizer, epochs=3)
    with pytest.raises(mlpcore.DivergenceError, match="back at those of the best epoch"):
        net.fit(x, y, optimizer=optimizer, epochs=50, validation=(x, y), patience=50)
    np.testing.assert_array_equal(net(x), best(x))
