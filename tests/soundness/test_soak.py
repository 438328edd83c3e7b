"""A few seconds of the soak, and proof that it can fail."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


def test_a_short_soak(run):
    source = "from soundness import soak; soak.main('--seconds 3 --rounds 2 --processes 2'.split())"
    *processes, summary = run(source).splitlines()
    assert len(processes) == 2 and summary.startswith("Passed")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("kept.append(b'x' * (20 << 20))", "memory grew"),
        ("soak.assert_matches(soak.np.ones(1), soak.np.zeros(1))", "Not equal"),
        ("soak.time.sleep(100)", "Timeout"),
    ],
    ids=["leak", "wrong answer", "hang"],
)
def test_a_planted_fault_is_found(fault, message, run):
    source = f"""
from soundness import soak
kept, soak.THREADS = [], ["make"]
soak.PATIENCE = 0.1 if "sleep" in {fault!r} else 100
soak.Activities.make = lambda self, rng: {fault}
soak.soak(0, seconds=0, rounds=2)
"""
    with pytest.raises(AssertionError, match=message):
        run(source)
