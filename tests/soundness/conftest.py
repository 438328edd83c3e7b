import os
from pathlib import Path

import pytest


@pytest.fixture
def run(run_python):
    """As `run_python`, with the tests' own modules at hand."""
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return lambda source: run_python(source, PYTHONPATH=os.pathsep.join(paths))
