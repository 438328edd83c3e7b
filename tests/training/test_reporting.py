"""The progress bar and the plot."""

import sys

import pytest
from training_kit import small, values

import mlpcore
from mlpcore.training import progress

X, Y = values()


@pytest.mark.parametrize(
    ("wanted", "at_terminal", "is_long", "shown"),
    [
        (None, True, True, True),
        (None, True, False, False),
        (None, False, True, False),
        (False, True, True, False),
        (True, False, False, True),
    ],
)
def test_when_the_bar_appears(wanted, at_terminal, is_long, shown, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: at_terminal)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0 if is_long else 1e9)
    small().fit(X, Y, epochs=2, progress=wanted)
    printed = capsys.readouterr()
    assert (printed.out, "epoch 2/2" in printed.err) == ("", shown)


def test_the_bar_ends_on_the_last_epoch_that_ran(capsys):
    history = small().fit(X, Y, progress=True, callback=lambda h: len(h.loss) == 3)
    assert f"epoch 3/10  loss {history.loss[-1]:.4g}" in capsys.readouterr().err


@pytest.mark.parametrize(("last", "scale"), [(0.5, "log"), (-0.5, "linear")])
def test_the_plot_shows_both_losses_and_the_best_epoch(last, scale, tmp_path):
    history = mlpcore.History([2, 1, last], [3, 1.5, 2], best_epoch=1)
    (axes,) = history.plot(tmp_path / "loss.png").axes
    training, validation, best = axes.lines
    assert (training.get_ydata().tolist(), validation.get_ydata().tolist()) == (
        history.loss,
        history.validation_loss,
    )
    assert (best.get_xdata()[0], axes.get_yscale()) == (2, scale)
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ModuleNotFoundError, match=r"needs matplotlib.*\[plot\]"):
        mlpcore.History([1.0]).plot()
