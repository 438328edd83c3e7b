import pytest
from gpu_support.fixtures import card, machine, triton, tuned_for  # noqa: F401


@pytest.fixture(autouse=True)
def _needs_triton(triton, monkeypatch, tmp_path_factory):  # noqa: F811
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))
