"""A rank that dies ends the job, and the checkpoint resumes to the bits of an unbroken run."""

import pytest
from mpi_kit import run_ranks
from training_kit import everything

import mlpcore

SCRIPT = """
import os, signal, sys
from mpi4py import MPI
import mlpcore, rank_cases as cases
from mlpcore.training import checkpoint, mpi

comm, (death, victim) = MPI.COMM_WORLD, sys.argv[1:]
checkpoint._PATIENCE = 0  # a save after every step
# Each rank has a folder of its own, as on machines that share no files.
os.makedirs(str(comm.rank), exist_ok=True)
os.chdir(str(comm.rank))
net = cases.network(norm="batch", dropout=0.25, seed=0 if comm.rank == 0 else None)


def is_time():
    return comm.rank == int(victim) and net._model.clock.step == 9


def stop():
    if is_time() and death == "exception":
        raise KeyError("the end")
    if is_time() and death == "exit":
        sys.exit()
    if is_time() and death == "kill":
        os.kill(os.getpid(), signal.SIGKILL)


def combine(self, *arguments, usual=mpi.MPIRanks.combine):
    if is_time() and death == "within a step":
        raise MemoryError("the end")
    usual(self, *arguments)


mpi.MPIRanks.combine = combine
options = {"batch_size": 8, "validation": 0.2, "patience": 9, "checkpoint": "run", "stop": stop}
if death == "between fits":
    cases.fit(comm, net, **options | {"epochs": 2})
    assert comm.rank != int(victim), "the end"
cases.fit(comm, net, epochs=4, progress=True, **options)
net.save("final")
"""


def run(folder, death="none", victim=0, ranks=2):
    (folder / "script.py").write_text(SCRIPT)
    return run_ranks(ranks, "script.py", death, victim, cwd=folder)


def finals(folder):
    return [everything(mlpcore.load(folder / rank / "final")) for rank in "01"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    job = run(folder)
    assert job.returncode == 0, job.stdout
    return folder, job.stdout


def test_only_rank_0_writes_the_checkpoint_and_shows_progress(unbroken):
    folder, output = unbroken
    assert (folder / "0/run").exists() and not (folder / "1/run").exists()
    assert output.count("epoch 4/4") == 1


def test_another_number_of_ranks_is_refused(unbroken):
    job = run(unbroken[0], ranks=1)
    assert job.returncode and "made with another number of ranks" in job.stdout


@pytest.mark.parametrize(
    ("death", "victim"),
    [("exception", 0), ("exit", 1), ("kill", 1), ("within a step", 1), ("between fits", 1)],
)
def test_the_job_ends_and_resumes(unbroken, tmp_path, death, victim):
    job = run(tmp_path, death, victim)
    assert job.returncode and not list(tmp_path.glob("*/final"))
    assert mlpcore.load(tmp_path / "0/run")._model.clock.step >= 8
    job = run(tmp_path)
    assert job.returncode == 0, job.stdout
    assert finals(tmp_path) == finals(unbroken[0])[:1] * 2


LEAVING = """
import signal, sys
from mpi4py import MPI
import rank_cases as cases
from mlpcore.training import mpi


class Impatient:
    '''A user who reads the notice, and presses Ctrl-C.'''

    flush = sys.stderr.flush

    def write(self, text):
        sys.__stderr__.write(text)
        if text.startswith("rank 0 is still waiting"):
            signal.raise_signal(signal.SIGINT)


{before}
if MPI.COMM_WORLD.rank:
    {leave}
try:
    cases.fit(MPI.COMM_WORLD)
finally:
    open("went on", "w").close()
"""


@pytest.mark.parametrize(
    ("before", "leave"),
    [("", "raise KeyError('the end')"), ("cases.fit(MPI.COMM_WORLD)", "sys.exit('the end')")],
)
def test_under_mpi4py_a_failure_outside_fit_ends_the_job(tmp_path, before, leave):
    script = LEAVING.format(before=before, leave=leave)
    job = run_ranks(2, "-m", "mpi4py", "-c", script, cwd=tmp_path)
    assert job.returncode and "the end" in job.stdout


def test_a_rank_that_waits_in_vain_says_so_and_hears_ctrl_c(tmp_path):
    before = "mpi._QUIET_SECONDS, sys.stderr = 0, Impatient()"
    job = run_ranks(2, "-c", LEAVING.format(before=before, leave="sys.exit()"), cwd=tmp_path)
    assert job.returncode and "rank 0 is still waiting" in job.stdout
    assert "rank 0 failed, and ends the job" in job.stdout
    assert not (tmp_path / "went on").exists()
