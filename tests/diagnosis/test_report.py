"""A diagnosis, and a network, as text, HTML and a picture."""

from xml.etree import ElementTree

import numpy as np
import pytest

from mlpcore import MLP, diagnose

X = np.random.default_rng(0).standard_normal((100, 4))


def faulty_with_name(name):
    def f(xp, z):
        return xp.maximum(z - 100, 0)

    f.__name__ = name
    return diagnose(MLP([4, 8, 2], f, seed=0), X)


def test_the_text_has_a_row_for_each_layer_and_a_verdict():
    report = diagnose(MLP([4, 8, 2], seed=0), X)
    lines = str(report).splitlines()
    relu = report.layers[1]
    assert lines[0].split() == ["layer", "kind", "width", "signal", "gradient", "dead", "saturated"]
    assert lines[3].split() == [
        "1",
        "relu",
        "8",
        f"{relu.signal:.3g}",
        f"{relu.gradient:.3g}",
        "0%",
    ]
    assert lines[-1] == "No faults found."
    assert str(report).isascii()


def test_names_cannot_steer_the_terminal():
    text = str(faulty_with_name("[/b]\x1b[2J:smile:"))
    assert "\x1b" not in text
    assert text.count(r"[/b]\x1b[2J:smile:") == 2


def test_names_stay_text_in_html():
    name = "<b onclick='x'>&"
    page = ElementTree.fromstring(faulty_with_name(name)._repr_html_())
    assert page.findall(".//b") == []
    assert page.findall(".//tbody/tr")[1][1].text == name
    assert f"layer 1 ({name}) are dead" in page.find("p").text


def test_the_picture_shows_the_table(tmp_path):
    report = diagnose(MLP([4, 8, 8, 2], seed=0), X)
    sizes, shares = report.plot(tmp_path / "layers.png").axes
    assert list(sizes.lines[0].get_ydata()) == [layer.signal for layer in report.layers]
    assert list(shares.lines[0].get_xdata()) == [1, 3]
    assert (tmp_path / "layers.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("x", [0 * X, np.nan * X])
def test_zeros_and_nan_can_be_drawn(tmp_path, x):
    report = diagnose(MLP([4, 8, 2], seed=0), x)
    assert report.findings[0].kind in report.plot(tmp_path / "layers.png").get_suptitle()


def test_printing_a_network_shows_its_layers_and_parameter_counts():
    head, *rows = str(MLP([100, 20, 3], norm="batch", seed=0)).splitlines()
    assert f"{100 * 20 + 20 + 2 * 20 + 20 * 3 + 3:,} parameters" in head
    assert [" ".join(row.split()) for row in rows] == [
        "0 Linear 100 -> 20 2,020",
        "1 BatchNorm 20 -> 20 40",
        "2 relu 20 -> 20",
        "3 Linear 20 -> 3 63",
    ]
