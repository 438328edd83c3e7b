import gzip
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "fashion_mnist.py"


@pytest.mark.parametrize("flags", [[], ["--torch"]])
def test_it_learns_easy_images_in_the_same_format(flags, tmp_path, monkeypatch, capsys):
    if flags:
        pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    patterns = rng.integers(200, size=(10, 784))
    for part in ("train", "t10k"):
        labels = rng.integers(10, size=256)
        images = patterns[labels] + rng.integers(50, size=(256, 784))
        for name, header, array in (("images-idx3", 16, images), ("labels-idx1", 8, labels)):
            content = bytes(header) + array.astype(np.uint8).tobytes()
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    monkeypatch.setattr(sys, "argv", [SCRIPT.name, "--data", str(tmp_path), *flags])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert capsys.readouterr().out.startswith("test accuracy 100.00%")
