import numpy as np
import pytest

import mlpcore


def fitted(f, dimensions):
    return mlpcore.approximate(f, [(0, 1)] * dimensions, 1e-3, seconds=None, checks=2000)


def test_one_input_shows_the_chosen_output_and_its_error(tmp_path):
    result = fitted(lambda x: np.hstack([x, np.sin(4 * x)]), 1)
    left, right = result.plot(tmp_path / "fit.png", output=1).axes
    x, shown = left.lines[1].get_data()
    assert shown == pytest.approx(np.sin(4 * x), abs=1e-3)
    assert np.abs(right.lines[0].get_ydata()).max() == pytest.approx(result.errors[1], rel=0.01)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_two_inputs_mark_the_worst_point(tmp_path):
    result = fitted(lambda x: x[:, 0] * x[:, 1], 2)
    right = result.plot(tmp_path / "fit.png").axes[1]
    assert right.lines[0].get_xydata().tolist() == [result.worst_point.tolist()]


def test_more_inputs_are_refused(tmp_path):
    with pytest.raises(ValueError, match="one input or two, not 3"):
        fitted(lambda x: x[:, 0], 3).plot(tmp_path / "fit.png")
