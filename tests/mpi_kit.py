"""Starts scripts under `mpiexec`, on this machine's loopback and shared memory alone."""

import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
_LOCAL = {
    "HYDRA_IFACE": "lo",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "UCX_TLS": "self,sm",
}


def run_ranks(count, *arguments, cwd, threads="1"):
    """The finished job. One that hangs is killed, and fails the test."""
    launcher = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if launcher is None or find_spec("mpi4py") is None:
        pytest.skip("no MPI is installed")
    paths = os.pathsep.join([str(TESTS), str(TESTS.parent)])
    environment = os.environ | _LOCAL | {"PYTHONPATH": paths, "OMP_NUM_THREADS": threads}
    environment["OMPI_MCA_hwloc_base_binding_policy"] = "none"  # every rank sees all cores
    command = [launcher, "-n", str(count), sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=cwd, env=environment, text=True, **pipes) as job:
        try:
            output, _ = job.communicate(timeout=180)
        except subprocess.TimeoutExpired:
            job.send_signal(signal.SIGTERM)  # which the launcher passes on
            pytest.fail(f"the job hangs: {job.communicate()[0]}")
    if "attempt to run as root" in output:
        pytest.skip("Open MPI does not run as root")
    return subprocess.CompletedProcess(command, job.returncode, output)
