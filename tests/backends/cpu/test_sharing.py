import os

import pytest


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_limit_ends_with_its_block_and_stays_in_its_process(run_python):
    source = """
import os
from mlpcore.backends.cpu import runtime, threads
from mlpcore.backends.cpu.sharing import threads_limited
def show():
    print(runtime.runtime()._slots[threads.SLOT.index("threads")], flush=True)
with threads_limited(1):
    show()
    if not os.fork():
        with threads_limited(2):
            show()
        show()
        os._exit(0)
    os.wait()
show()
"""
    assert run_python(source, OMP_NUM_THREADS="3").split() == ["1", "2", "3", "3"]
